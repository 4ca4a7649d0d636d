//! The short writes of one turn, which leave together: as one io_uring submission, where the kernel allows it.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::RawFd;

use crate::ring::Ring;
use crate::slab::Id;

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
    pub ring: Option<Ring>,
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
        let letters = &mut self.letters;
        let sends: Vec<_> = (letters.iter().enumerate().filter(|(_, letter)| !letter.range.is_empty()))
            .filter_map(|(place, letter)| Some((place, socket_of(letter.link)?, &self.bytes[letter.range.clone()])))
            .collect();
        if ring.send_all(sends.into_iter(), &mut |place, outcome| letters[place].outcome = Some(outcome)).is_err() {
            self.ring = None;
        }
    }
}
