//! Writes, and what follows when a socket does not take them.

use std::io::IoSlice;
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::{Reactor, Role};
use crate::batch::Event;
use crate::link::Writing;
use crate::slab::Id;

impl Reactor {
    /// Returns whether writes are batched from now on.
    pub fn batch_writes(&mut self) -> bool {
        self.scratch.outbox.open_ring()
    }

    /// `empty_outbox` must follow, before the sockets are polled or JavaScript runs.
    pub(super) fn write(&mut self, id: Id, parts: &[IoSlice]) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.link.write_or_post(Some(id), parts, &mut self.scratch);
        if !entry.link.has_posted() {
            self.after_write(id);
        } else if self.scratch.outbox.is_full() {
            self.empty_outbox();
        }
    }

    pub(super) fn empty_outbox(&mut self) {
        let Self { scratch, entries, .. } = self;
        scratch
            .outbox
            .submit(|id| Some(entries.get(id).filter(|entry| entry.link.has_posted())?.link.socket.as_raw_fd()));
        // Every link learns of its own letter first, since one that fails may close another.
        let mut troubled = Vec::new();
        for letter in scratch.outbox.letters.drain(..).filter(|letter| !letter.range.is_empty()) {
            let Some(entry) = entries.get_mut(letter.link).filter(|entry| entry.link.has_posted()) else { continue };
            entry.link.on_delivery(&scratch.outbox.bytes[letter.range], letter.outcome);
            if entry.link.is_blocked() || entry.link.writing != Writing::Open {
                troubled.push(letter.link);
            }
        }
        scratch.outbox.bytes.clear();
        troubled.into_iter().for_each(|id| self.after_write(id));
    }

    fn after_write(&mut self, id: Id) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        let is_scripts = matches!(entry.role, Role::Connecting | Role::Securing | Role::Script | Role::Relay(_));
        if is_scripts && entry.link.is_blocked() && !std::mem::replace(&mut entry.reported_blocked, true) {
            self.events.push(Event::Blocked, id, 0, 0);
        }
        self.settle_writes(id);
    }

    /// Draws the consequences of a write or a flush.
    pub(super) fn settle_writes(&mut self, id: Id) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if let Writing::Broken(fault) = entry.link.writing {
            if !entry.has_more_to_say() {
                return self.fail(id, fault);
            }
        } else if entry.link.is_blocked() {
            return self.await_writable(id);
        }
        if std::mem::take(&mut entry.reported_blocked) {
            self.events.push(Event::Drained, id, 0, 0);
        }
        let (role, feeder, writing) = (entry.role, entry.feeder, entry.link.writing);
        if let Some(feeder) = feeder {
            self.wake(feeder);
        }
        match role {
            Role::Closing | Role::Lingering { .. } => self.finish_closing(id),
            _ if writing == Writing::Open => {}
            Role::Tunnel(tunnel) => {
                self.wake(id);
                self.close_tunnel_if_over(tunnel);
            }
            _ => self.wake(id),
        }
    }

    fn await_writable(&mut self, id: Id) {
        self.watch(id);
        let Some(entry) = self.entries.get_mut(id) else { return };
        if !std::mem::replace(&mut entry.polls_writable, true) {
            let (source, both) = (entry.link.socket.as_raw_fd(), Interest::READABLE | Interest::WRITABLE);
            if let Err(error) = self.poll.registry().reregister(&mut SourceFd(&source), Token(id.0 as usize), both) {
                self.fail(id, error.into());
            }
        }
    }
}
