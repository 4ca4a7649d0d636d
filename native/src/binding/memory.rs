use napi_derive::napi;

/// glibc keeps what is freed in the middle of its heaps, where V8's parser and compiler leave megabytes.
#[napi]
pub fn trim_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each heap that it works on.
    unsafe {
        libc::malloc_trim(0);
    }
}
