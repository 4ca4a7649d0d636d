//! The ways in which a link ends.

use std::time::Duration;

use super::{Reactor, Role};
use crate::batch::Event;
use crate::fault::Fault;
use crate::link::{READ_STEP, Read};
use crate::slab::Id;

/// A lingering link closes after this long without input, or that long in all. Also in `lib/transport/transport.ts`.
const LINGER_QUIET_MS: u64 = 5_000;
const LINGER_TOTAL_MS: u64 = 30_000;

impl Reactor {
    pub(super) fn close(&mut self, id: Id) {
        self.stop_relays(id);
        let Some(entry) = self.entries.get_mut(id) else { return };
        if matches!(entry.role, Role::Connecting | Role::Securing | Role::Failed) {
            self.entries.remove(id);
            return;
        }
        entry.role = Role::Closing;
        entry.link.say_goodbye(&mut self.scratch);
        self.settle_writes(id);
    }

    pub(super) fn linger(&mut self, id: Id) {
        self.stop_relays(id);
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.read_ended || matches!(entry.role, Role::Connecting | Role::Securing | Role::Failed) {
            return self.close(id);
        }
        entry.role = Role::Lingering { since: self.now };
        entry.paused = false;
        entry.progressed_at = self.now;
        entry.link.end(&mut self.scratch);
        entry.link.tls = None;
        self.watch(id);
        self.wake(id);
        self.settle_writes(id);
    }

    pub(super) fn reset(&mut self, id: Id) {
        self.stop_relays(id);
        if let Some(mut entry) = self.entries.remove(id) {
            entry.link.send_posted(&mut self.scratch.outbox);
            // It fails only on a connection that is gone already.
            let _ = entry.link.socket.set_linger(Some(Duration::ZERO));
        }
    }

    pub(super) fn fail(&mut self, id: Id, fault: Fault) {
        self.stop_relays(id);
        let Some(entry) = self.entries.get_mut(id) else { return };
        match entry.role {
            Role::Failed => {}
            Role::Closing | Role::Lingering { .. } => self.reset(id),
            Role::Tunnel(tunnel) => self.break_tunnel(tunnel, id, fault),
            Role::Connecting | Role::Securing | Role::Script | Role::Relay(_) => {
                entry.role = Role::Failed;
                entry.link.break_writing(fault);
                self.events.push(Event::Failed, id, fault.code(), 0);
            }
        }
    }

    pub(super) fn read_lingering(&mut self, id: Id, room: &mut [u8]) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        match entry.link.receive(&mut room[..READ_STEP]) {
            Read::Data(_) if !entry.link.is_blocked() => entry.progressed_at = self.now,
            Read::Data(_) | Read::Nothing => {}
            Read::End => entry.read_ended = true,
            Read::Failed(fault) => return self.fail(id, fault),
        }
        self.wake(id);
        self.finish_closing(id);
    }

    /// Closes the lingering links that have sent their last bytes, and returns how many.
    pub fn close_lingering(&mut self) -> usize {
        self.empty_outbox();
        let before = self.entries.len();
        for &id in &self.watched {
            let entry = self.entries.get(id);
            if entry.is_some_and(|entry| matches!(entry.role, Role::Lingering { .. }) && !entry.link.is_blocked()) {
                self.entries.remove(id);
            }
        }
        before - self.entries.len()
    }

    pub(super) fn finish_closing(&mut self, id: Id) {
        let Some(entry) = self.entries.get(id) else { return };
        if !entry.link.is_blocked() && (entry.read_ended || matches!(entry.role, Role::Closing)) {
            self.entries.remove(id);
        }
    }

    pub(super) fn watch(&mut self, id: Id) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if !std::mem::replace(&mut entry.watched, true) {
            entry.progressed_at = self.now;
            self.watched.push(id);
        }
    }

    /// Ends the links whose time is up. Called a few times a second.
    pub fn sweep(&mut self) {
        self.update_clock();
        self.retry_listeners();
        for id in std::mem::take(&mut self.watched) {
            if self.check_deadline(id) {
                self.watched.push(id);
            }
        }
        self.check_pulses();
        self.hurry_dismissed();
        self.empty_outbox();
    }

    /// Returns whether the link must still be watched.
    fn check_deadline(&mut self, id: Id) -> bool {
        let may_wait = self.is_in_whole_tunnel(id);
        let Some(entry) = self.entries.get_mut(id) else { return false };
        if may_wait {
            entry.progressed_at = self.now;
        }
        let quiet = self.now - entry.progressed_at;
        if entry.link.is_blocked() {
            let limit = if entry.is_client { self.stall_limits.client } else { self.stall_limits.backend };
            // The kernel calls a socket writable only when much of its buffer is free, which a very slow reader may
            // take longer than the limit to bring about.
            if quiet >= limit / 8 && entry.link.flush() {
                entry.progressed_at = self.now;
            } else if quiet >= limit {
                self.fail(id, Fault::Stalled);
            }
            self.settle_writes(id);
            return true;
        }
        let Role::Lingering { since } = entry.role else {
            entry.watched = false;
            return false;
        };
        let is_due = quiet >= LINGER_QUIET_MS || self.now - since >= LINGER_TOTAL_MS;
        if is_due {
            self.entries.remove(id);
        }
        !is_due
    }
}
