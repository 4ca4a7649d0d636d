//! A timer as fine as the kernel's. Tokio's own moves in steps of 1 ms, many times what a proxy adds to a request.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Instant;
use std::{io, ptr};
use tokio::io::{Interest, unix::AsyncFd};

pub struct Alarm(AsyncFd<OwnedFd>);

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
        let timer = unsafe { OwnedFd::from_raw_fd(checked(libc::timerfd_create(libc::CLOCK_MONOTONIC, 0))?) };
        // SAFETY: an OwnedFd keeps its one descriptor open until it is dropped.
        Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
    }

    /// Never returns early. Gives the time at which it woke.
    pub async fn until(&mut self, due: Instant) -> io::Result<Instant> {
        loop {
            let now = Instant::now();
            if now >= due {
                return Ok(now);
            }
            let left = due - now;
            let setting = libc::itimerspec {
                it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
                it_value: libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ },
            };
            // Setting the timer also clears its last expiry, so it is never read.
            // SAFETY: the descriptor is open, and `setting` outlives the call.
            checked(unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut()) })?;
            self.0.readable().await?.clear_ready();
        }
    }
}
