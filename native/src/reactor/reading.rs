//! Reads the links that are ready, and reports what came.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use super::{Entry, Reactor, Role};
use crate::batch::Event;
use crate::inbox::{MOST_READS, SHORT_READ};
use crate::link::{READ_ROOM, Read, Writing, is_of_the_connection};
use crate::slab::Id;

/// For fewer, a submission costs more than the system calls that it saves.
const FEWEST_BATCHED: usize = 3;

impl Reactor {
    pub(super) fn read_ready(&mut self, input: &mut [u8]) {
        let mut left = self.ready.len();
        if left >= FEWEST_BATCHED && input.len() - self.events.input_used >= READ_ROOM + MOST_READS * SHORT_READ {
            left -= self.fill_inbox();
        }
        for place in 0..self.scratch.inbox.links.len() {
            let (id, outcome) = &self.scratch.inbox.links[place];
            if outcome.is_none() {
                self.ready.push_back(*id);
                continue;
            }
            self.scratch.inbox.current = Some(place);
            self.read(*id, &mut input[self.events.input_used..]);
        }
        self.scratch.inbox.current = None;
        self.scratch.inbox.links.clear();
        for _ in 0..left {
            let room = &mut input[self.events.input_used..];
            if room.len() < READ_ROOM {
                break;
            }
            let Some(id) = self.ready.pop_front() else { break };
            self.read(id, room);
        }
    }

    /// Takes links out of `ready`, reads their sockets together, and returns how many. `read` must follow for each.
    fn fill_inbox(&mut self) -> usize {
        let Self { scratch, entries, ready, .. } = self;
        let (Some(ring), inbox) = (&mut scratch.outbox.ring, &mut scratch.inbox) else { return 0 };
        let is_backed_up = |sink| entries.get(sink).is_none_or(|sink| sink.link.is_blocked());
        let mut sockets = [0; MOST_READS];
        ready.retain(|&id| {
            let takes_it = |entry: &&Entry| match entry.role {
                Role::Script => entry.read_size as usize >= SHORT_READ,
                Role::Tunnel(_) => !entry.feeder.is_none_or(is_backed_up),
                _ => false,
            };
            let is_due = |entry: &&Entry| !entry.paused && !entry.read_ended && entry.link.expects_short_read();
            let entry = entries.get(id).filter(takes_it).filter(is_due).filter(|_| inbox.links.len() < MOST_READS);
            let Some(entry) = entry else { return true };
            sockets[inbox.links.len()] = entry.link.socket.as_raw_fd();
            inbox.links.push((id, None));
            false
        });
        let count = inbox.links.len();
        if count == 0 {
            return 0;
        }
        if inbox.bytes.is_empty() {
            inbox.bytes = vec![0; MOST_READS * SHORT_READ];
        }
        let rooms = inbox.bytes.chunks_mut(SHORT_READ).take(count).enumerate();
        let links = &mut inbox.links;
        let submitted =
            ring.receive_all(rooms.map(|(place, room)| (place, sockets[place], room)), &mut |place, outcome| {
                links[place].1 = Some(outcome);
            });
        let is_of_the_ring = |error: &io::Error| error.kind() != ErrorKind::WouldBlock && !is_of_the_connection(error);
        let is_broken = links.iter_mut().fold(submitted.is_err(), |is_broken, (_, outcome)| {
            outcome.take_if(|outcome| outcome.as_ref().is_err_and(is_of_the_ring)).is_some() || is_broken
        });
        if is_broken {
            scratch.outbox.ring = None;
        }
        count
    }

    pub(super) fn read(&mut self, id: Id, room: &mut [u8]) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.queued = false;
        if entry.paused || entry.read_ended {
            return;
        }
        match entry.role {
            Role::Script => {
                let read = entry.link.read(room, entry.read_size as usize, &mut self.scratch);
                self.report(id, read);
            }
            Role::Securing => self.read_securing(id, room),
            Role::Relay(relay) => self.read_relayed(id, relay, room),
            Role::Tunnel(tunnel) => self.read_tunnelled(id, tunnel, room),
            Role::Lingering { .. } => self.read_lingering(id, room),
            Role::Connecting | Role::Closing | Role::Failed => {}
        }
    }

    pub(super) fn report(&mut self, id: Id, read: Read) {
        match read {
            Read::Data(length) => {
                let is_cut = self.entries.get(id).is_some_and(|entry| entry.link.has_input());
                self.events.push_input(if is_cut { Event::PartialData } else { Event::Data }, id, length);
            }
            Read::Nothing => {}
            Read::End => {
                let Some(entry) = self.entries.get_mut(id) else { return };
                entry.read_ended = true;
                self.events.push(Event::End, id, 0, 0);
            }
            Read::Failed(fault) => return self.fail(id, fault),
        }
        self.after_read(id);
    }

    pub(super) fn after_read(&mut self, id: Id) {
        // TLS writes as it reads, and a link that could not write has now said all it had to say.
        if self.entries.get(id).is_some_and(|entry| entry.link.is_blocked() || entry.link.writing != Writing::Open) {
            self.settle_writes(id);
        }
        self.wake(id);
    }
}
