//! The short reads of one turn, which are made together where there is a ring.

use std::io;

use crate::slab::Id;

/// What is asked of each socket. A link that fills it goes back to being read by itself, with no copy.
pub const SHORT_READ: usize = 8 * 1024;
pub const MOST_READS: usize = 96;

#[derive(Default)]
pub struct Inbox {
    /// `SHORT_READ` for each link.
    pub bytes: Vec<u8>,
    /// With how many bytes came for each, if the kernel has been asked.
    pub links: Vec<(Id, Option<io::Result<usize>>)>,
    /// The place of the link that is being read. Its socket must not be, until these bytes are taken.
    pub current: Option<usize>,
}

impl Inbox {
    /// Copies what came for the current link into `out`, which must hold `SHORT_READ` bytes.
    pub fn take(&mut self, out: &mut [u8]) -> Option<io::Result<usize>> {
        let place = self.current.take()?;
        let outcome = self.links[place].1.take()?;
        Some(outcome.inspect(|&length| out[..length].copy_from_slice(&self.bytes[place * SHORT_READ..][..length])))
    }
}
