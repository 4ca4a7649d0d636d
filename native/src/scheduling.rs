//! What a worker asks of the system's scheduler and allocator.

/// A thread with a shorter time slice takes the core from others as soon as it wakes, and gets no larger share of it.
/// So a request does not wait out the slice of the master, or of V8's compiler. Linux before 6.12 ignores it.
#[cfg(target_os = "linux")]
pub fn ask_for_short_slices() {
    const SLICE_NANOSECONDS: u64 = 300_000;
    // SAFETY: the struct is all integers, and the calls touch no more of it than its size. If the first fails, the
    // size stays 0. If the second does, nothing changes.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0);
        if attributes.size != 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn ask_for_short_slices() {}

/// No call from this thread can shrink the top of another's arena, so glibc must do that as each block is freed. That
/// takes system calls, which is why it is turned off again for traffic.
#[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
pub fn set_eager_release(is_eager: bool) {
    #[cfg(target_env = "gnu")]
    {
        let size = if is_eager { 128 << 10 } else { 4 << 20 };
        // SAFETY: it only sets numbers, under the allocator's own lock.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, size);
            libc::mallopt(libc::M_TRIM_THRESHOLD, size);
        }
    }
}

/// glibc keeps what V8's compiler has freed, in an arena for each of its threads.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
