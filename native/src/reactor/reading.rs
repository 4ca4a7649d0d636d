//! Reads the links that are ready, and reports what came.

use super::{Reactor, Role};
use crate::batch::Event;
use crate::link::{READ_ROOM, Read, Writing};
use crate::slab::Id;

impl Reactor {
    pub(super) fn read_ready(&mut self, input: &mut [u8]) {
        for _ in 0..self.ready.len() {
            let room = &mut input[self.events.input_used..];
            if room.len() < READ_ROOM {
                break;
            }
            let Some(id) = self.ready.pop_front() else { break };
            self.read(id, room);
        }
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
