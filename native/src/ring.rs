//! Many sends, or many receives, in one system call. None of them waits.

#[cfg(target_os = "linux")]
pub use linux::Ring;
#[cfg(not(target_os = "linux"))]
pub use other::Ring;

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, ErrorKind};
    use std::os::fd::RawFd;

    use io_uring::{IoUring, opcode, squeue, types};

    pub struct Ring(IoUring);

    /// A transfer's place in the caller's list, and its outcome. After an error the ring must be dropped, since it may
    /// hold transfers that were never made.
    type Outcomes<'a> = &'a mut dyn FnMut(usize, io::Result<usize>);

    impl Ring {
        /// These options need Linux 6.1. Containers often forbid io_uring altogether.
        pub fn open(entries: u32) -> Option<Self> {
            let mut builder = IoUring::builder();
            builder.setup_submit_all().setup_single_issuer().setup_defer_taskrun().dontfork();
            builder.build(entries).ok().map(Self)
        }

        pub fn send_all<'a>(
            &mut self,
            sends: impl Iterator<Item = (usize, RawFd, &'a [u8])>,
            outcomes: Outcomes,
        ) -> io::Result<()> {
            let entries = sends.map(|(place, socket, bytes)| {
                let send = opcode::Send::new(types::Fd(socket), bytes.as_ptr(), bytes.len() as u32);
                send.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build().user_data(place as u64)
            });
            self.run(entries, outcomes)
        }

        pub fn receive_all<'a>(
            &mut self,
            receives: impl Iterator<Item = (usize, RawFd, &'a mut [u8])>,
            outcomes: Outcomes,
        ) -> io::Result<()> {
            let entries = receives.map(|(place, socket, room)| {
                let receive = opcode::Recv::new(types::Fd(socket), room.as_mut_ptr(), room.len() as u32);
                receive.flags(libc::MSG_DONTWAIT).build().user_data(place as u64)
            });
            self.run(entries, outcomes)
        }

        fn run(&mut self, entries: impl Iterator<Item = squeue::Entry>, outcomes: Outcomes) -> io::Result<()> {
            let mut queue = self.0.submission();
            // SAFETY: with MSG_DONTWAIT a transfer is carried out or refused inside the call that submits it, and both
            // callers borrow its bytes for longer than that. One that is not submitted goes with the ring.
            let mut awaited = entries.filter(|entry| unsafe { queue.push(entry) }.is_ok()).count();
            drop(queue);
            while awaited > 0 {
                let submitted = self.0.submit_and_wait(awaited);
                for completion in self.0.completion() {
                    let result = completion.result();
                    let outcome = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                    outcomes(completion.user_data() as usize, outcome);
                    awaited -= 1;
                }
                match submitted {
                    Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::io;

    pub enum Ring {}

    impl Ring {
        pub fn open(_: u32) -> Option<Self> {
            None
        }

        pub fn send_all<T>(&mut self, _: T, _: &mut dyn FnMut(usize, io::Result<usize>)) -> io::Result<()> {
            match *self {}
        }

        pub fn receive_all<T>(&mut self, _: T, _: &mut dyn FnMut(usize, io::Result<usize>)) -> io::Result<()> {
            match *self {}
        }
    }
}
