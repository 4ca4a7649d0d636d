//! Moves a set number of bytes from one link to another without JavaScript.

use std::io::IoSlice;

use super::{Reactor, Role};
use crate::batch::{Event, split_count};
use crate::link::{READ_STEP, Read};
use crate::slab::Id;
use crate::splice::PIPE_SIZE;

#[derive(Clone, Copy)]
pub(super) struct Relay {
    sink: Id,
    total: u64,
    moved: u64,
    /// When the source last had something to give, or was last made to wait.
    active_at: u64,
}

impl Reactor {
    pub(super) fn start_relay(&mut self, source: Id, sink: Id, total: u64) {
        match self.entries.pair_mut(source, sink) {
            Some((from, to))
                if matches!(from.role, Role::Script) && matches!(to.role, Role::Script | Role::Relay(_)) =>
            {
                from.role = Role::Relay(Relay { sink, total, moved: 0, active_at: self.now });
                to.feeder = Some(source);
            }
            _ => self.events.push(Event::Relayed, source, 0, 0),
        }
    }

    /// The bytes moved so far, and for how many milliseconds the source has kept the relay waiting.
    pub fn relay_progress(&mut self, source: Id) -> Option<(u64, u64)> {
        self.update_clock();
        let entry = self.entries.get(source)?;
        let Role::Relay(relay) = entry.role else { return None };
        let sink = self.entries.get(relay.sink)?;
        let is_held_up = sink.link.is_blocked() || entry.link.has_input();
        Some((relay.moved, if is_held_up { 0 } else { self.now - relay.active_at.max(sink.progressed_at) }))
    }

    pub(super) fn read_relayed(&mut self, id: Id, mut relay: Relay, room: &mut [u8]) {
        let Some((source, sink)) = self.entries.pair_mut(id, relay.sink) else { return };
        if sink.link.is_blocked() {
            return;
        }
        let left = usize::try_from(relay.total - relay.moved).unwrap_or(usize::MAX);
        let read = match &mut self.splicer {
            Some(splicer) if source.link.tls.is_none() && sink.link.tls.is_none() => {
                let step = READ_STEP << sink.splice_doublings;
                let read = splicer.pass(&mut source.link, &mut sink.link, left.min(step), &mut self.scratch);
                if sink.link.is_blocked() {
                    sink.splice_doublings = 0;
                } else if step < PIPE_SIZE && matches!(read, Read::Data(length) if length == step) {
                    sink.splice_doublings += 1;
                }
                read
            }
            _ => {
                let read = source.link.read(room, left.min(READ_STEP), &mut self.scratch);
                if let Read::Data(length) = read {
                    sink.link.write(&[IoSlice::new(&room[..length.min(left)])], &mut self.scratch);
                }
                read
            }
        };
        let length = match read {
            Read::Data(length) => length,
            Read::Nothing => return self.after_read(id),
            Read::End | Read::Failed(_) => {
                self.stop_relay(id);
                return self.report(id, read);
            }
        };

        relay.moved += length.min(left) as u64;
        relay.active_at = self.now;
        source.role = Role::Relay(relay);
        if length > left {
            // A TLS record held the end of the body and what follows it.
            self.events.input_used += left;
            self.finish_relay(id, length - left);
        } else if length == left {
            let following = match source.link.read(room, READ_STEP, &mut self.scratch) {
                Read::Data(length) => length,
                // Both are met again by the next read, after the body has been reported whole.
                Read::Nothing | Read::End => 0,
                Read::Failed(fault) => {
                    source.link.break_writing(fault);
                    0
                }
            };
            self.finish_relay(id, following);
        }
        self.settle_writes(relay.sink);
        self.after_read(id);
    }

    /// JavaScript must know whether anything follows a body before it trusts the connection with another request.
    fn finish_relay(&mut self, source: Id, following: usize) {
        self.stop_relay(source);
        self.events.push_input(Event::Data, source, following);
    }

    /// Ends the relays from a link and into it.
    pub(super) fn stop_relays(&mut self, id: Id) {
        self.stop_relay(id);
        let Some(feeder) = self.entries.get_mut(id).and_then(|entry| entry.feeder.take()) else { return };
        self.stop_relay(feeder);
    }

    fn stop_relay(&mut self, source: Id) {
        let Some(entry) = self.entries.get_mut(source) else { return };
        let Role::Relay(relay) = entry.role else { return };
        entry.role = Role::Script;
        if let Some(sink) = self.entries.get_mut(relay.sink) {
            sink.feeder = None;
        }
        let (high, low) = split_count(relay.moved);
        self.events.push(Event::Relayed, source, high, low);
        self.wake(source);
    }
}
