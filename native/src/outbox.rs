//! The short writes of one turn, which leave together: as one io_uring submission, where the kernel allows it.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::RawFd;

use crate::slab::Id;
use ring::Ring;

/// A longer write costs more to copy than its own system call does.
const LONGEST_LETTER: usize = 8 * 1024;
const MOST_LETTERS: usize = 128;

/// A link's place in the outbox. It has at most one, and none once the turn is over.
#[derive(Clone, Copy)]
pub struct Ticket(u8);

pub struct Letter {
    pub link: Id,
    pub range: Range<usize>,
    /// How many bytes the kernel took, if it has been asked.
    pub outcome: Option<io::Result<usize>>,
}

#[derive(Default)]
pub struct Outbox {
    ring: Option<Ring>,
    pub bytes: Vec<u8>,
    pub letters: Vec<Letter>,
}

impl Outbox {
    /// Without a ring the outbox takes nothing, and every write goes by itself.
    pub fn open_ring(&mut self) -> bool {
        self.ring = Ring::open(MOST_LETTERS as u32);
        self.ring.is_some()
    }

    pub fn is_full(&self) -> bool {
        self.letters.len() == MOST_LETTERS
    }

    pub fn post(&mut self, link: Id, parts: &[IoSlice]) -> Option<Ticket> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if self.ring.is_none() || self.is_full() || length == 0 || length > LONGEST_LETTER {
            return None;
        }
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.letters.push(Letter { link, range: start..self.bytes.len(), outcome: None });
        Some(Ticket((self.letters.len() - 1) as u8))
    }

    /// Takes a letter back, for a link that has more to do than can wait.
    pub fn withdraw(&mut self, Ticket(place): Ticket) -> &[u8] {
        &self.bytes[std::mem::take(&mut self.letters[usize::from(place)].range)]
    }

    /// Offers the letters to their sockets. Those that are left with no outcome must be sent in the ordinary way.
    pub fn submit(&mut self, socket_of: impl Fn(Id) -> Option<RawFd>) {
        // For one letter, a submission costs more than a send.
        let Some(ring) = self.ring.as_mut().filter(|_| self.letters.len() > 1) else { return };
        if ring.send_all(&self.bytes, &mut self.letters, socket_of).is_err() {
            self.ring = None;
        }
    }
}

#[cfg(target_os = "linux")]
mod ring {
    use std::io::{self, ErrorKind};
    use std::os::fd::RawFd;

    use io_uring::{IoUring, opcode, types};

    use super::Letter;
    use crate::slab::Id;

    pub struct Ring(IoUring);

    impl Ring {
        /// These options need Linux 6.1. Containers often forbid io_uring altogether.
        pub fn open(entries: u32) -> Option<Self> {
            let mut builder = IoUring::builder();
            builder.setup_submit_all().setup_single_issuer().setup_defer_taskrun().dontfork();
            builder.build(entries).ok().map(Self)
        }

        /// After an error the ring must be dropped, since it may hold sends that were never made.
        pub fn send_all(
            &mut self,
            bytes: &[u8],
            letters: &mut [Letter],
            socket_of: impl Fn(Id) -> Option<RawFd>,
        ) -> io::Result<()> {
            let mut awaited = 0;
            let mut queue = self.0.submission();
            for (place, letter) in letters.iter().enumerate().filter(|(_, letter)| !letter.range.is_empty()) {
                let Some(socket) = socket_of(letter.link) else { continue };
                let content = &bytes[letter.range.clone()];
                let send = opcode::Send::new(types::Fd(socket), content.as_ptr(), content.len() as u32)
                    .flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
                // SAFETY: with MSG_DONTWAIT a send is carried out or refused inside the call that submits it, and both
                // `bytes` and the socket outlive this function. One that is not submitted goes with the ring.
                awaited += usize::from(unsafe { queue.push(&send.build().user_data(place as u64)) }.is_ok());
            }
            drop(queue);
            while awaited > 0 {
                let submitted = self.0.submit_and_wait(awaited);
                for completion in self.0.completion() {
                    let result = completion.result();
                    let outcome = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                    letters[completion.user_data() as usize].outcome = Some(outcome);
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
mod ring {
    use std::{io, os::fd::RawFd};

    use super::Letter;
    use crate::slab::Id;

    pub enum Ring {}

    impl Ring {
        pub fn open(_: u32) -> Option<Self> {
            None
        }

        pub fn send_all(&mut self, _: &[u8], _: &mut [Letter], _: impl Fn(Id) -> Option<RawFd>) -> io::Result<()> {
            match *self {}
        }
    }
}
