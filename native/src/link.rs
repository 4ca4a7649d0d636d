//! One socket, with TLS or without: reading, writing, and the bytes that the kernel has not yet taken.

use std::io::{self, ErrorKind, IoSlice, Read as _};
use std::net::Shutdown;

use socket2::Socket;

use crate::codec::{Reader, Writer};
use crate::fault::Fault;
use crate::outbox::{Outbox, Ticket};
use crate::slab::Id;
use crate::sockets;
use crate::tls::moved::Moved;
use crate::tls::session::{MAX_UNPROCESSED, Session};

/// The most that one read takes from a socket, unless JavaScript asks for another size.
pub const READ_STEP: usize = 64 * 1024;
/// The room that a read needs: over TLS it also yields what earlier reads left incomplete.
pub const READ_ROOM: usize = READ_STEP + MAX_UNPROCESSED;

#[cfg(target_os = "linux")]
const MORE_TO_COME: i32 = libc::MSG_MORE;
#[cfg(not(target_os = "linux"))]
const MORE_TO_COME: i32 = 0;

pub enum Read {
    Data(usize),
    Nothing,
    End,
    Failed(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writing {
    Open,
    /// The FIN follows the unsent bytes.
    Ending,
    Ended,
    /// Writes are dropped, but what the peer sent before can still be read.
    Broken(Fault),
}

const WRITINGS: [Writing; 3] = [Writing::Open, Writing::Ending, Writing::Ended];

/// Working space, shared by all links.
#[derive(Default)]
pub struct Scratch {
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    joined: Vec<u8>,
    pub outbox: Outbox,
}

pub struct Link {
    pub socket: Socket,
    pub tls: Option<Box<dyn Session>>,
    pub writing: Writing,
    /// Readiness comes as edges, so it is remembered until a read finds the socket empty.
    pub readable: bool,
    /// A FIN or an error waits behind the data, and no further edge will tell of it.
    pub hung_up: bool,
    /// For bytes in the outbox, which must go before any others.
    posted: Option<Ticket>,
    unsent: Vec<u8>,
    sent: usize,
    /// All that this process has given it to write, as it goes on the wire.
    written: u64,
}

impl Link {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            tls: None,
            writing: Writing::Open,
            readable: false,
            hung_up: false,
            posted: None,
            unsent: Vec::new(),
            sent: 0,
            written: 0,
        }
    }

    /// Only for a link that is not broken, has nothing in the outbox, and whose TLS can move. After a fault it is broken.
    pub fn save(&mut self, writer: &mut Writer) -> Result<(), Fault> {
        let moved =
            self.tls.take().map(Session::into_moved).transpose().inspect_err(|fault| self.break_writing(*fault))?;
        let writing = WRITINGS.iter().position(|writing| *writing == self.writing).unwrap_or_default();
        writer.number(writing as u64).bytes(self.unsent()).number(moved.is_some());
        if let Some(moved) = moved {
            moved.save(writer);
            self.tls = Some(moved);
        }
        Ok(())
    }

    pub fn restore(socket: Socket, reader: &mut Reader) -> Option<Self> {
        let (writing, unsent) = (*WRITINGS.get(reader.number::<usize>()?)?, reader.bytes()?.to_vec());
        let mut link = Self { writing, unsent, ..Self::new(socket) };
        if reader.flag()? {
            link.tls = Some(Moved::restore(reader)?);
        }
        Some(link)
    }

    /// A count that grows as the peer acknowledges bytes, as far as the system tells, and whether more wait for it.
    pub fn progress(&self) -> (i64, bool) {
        let backlog = self.unsent().len() + sockets::unacknowledged(&self.socket);
        (self.written as i64 - backlog as i64, backlog > 0)
    }

    pub fn has_input(&self) -> bool {
        self.readable || self.tls.as_ref().is_some_and(|tls| tls.has_input())
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().and_then(|tls| tls.state()).is_some_and(|state| state.is_handshaking())
    }

    pub fn unsent(&self) -> &[u8] {
        &self.unsent[self.sent..]
    }

    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// `out` must hold `READ_ROOM` bytes. A plain link reads at most `limit`; TLS gives whole records.
    pub fn read(&mut self, out: &mut [u8], limit: usize, scratch: &mut Scratch) -> Read {
        let Some(mut tls) = self.tls.take() else {
            let length = limit.min(out.len());
            return self.receive(&mut out[..length]);
        };
        let read = self.read_tls(&mut *tls, limit.clamp(READ_STEP, out.len() - MAX_UNPROCESSED), out, scratch);
        self.tls = Some(tls);
        read
    }

    fn read_tls(&mut self, tls: &mut dyn Session, step: usize, out: &mut [u8], scratch: &mut Scratch) -> Read {
        if tls.peer_closed() {
            return Read::End;
        }
        if scratch.incoming.len() < step + MAX_UNPROCESSED {
            scratch.incoming = vec![0; step + MAX_UNPROCESSED];
        }
        let held = tls.unprocessed().len();
        let received = match self.receive(&mut scratch.incoming[held..held + step]) {
            Read::Data(length) => length,
            _ if tls.has_input() => 0,
            other => return other,
        };
        scratch.incoming[..held].copy_from_slice(tls.unprocessed());
        let mut reply = Vec::new();
        let opened = tls.open(&mut scratch.incoming[..held + received], out, &mut reply);
        if !reply.is_empty() && self.writing == Writing::Open {
            self.send_posted(&mut scratch.outbox);
            self.send(&[IoSlice::new(&reply)]);
        }
        match opened {
            Ok(0) => Read::Nothing,
            Ok(length) => Read::Data(length),
            Err(fault) => Read::Failed(fault),
        }
    }

    /// Reads the socket itself, beneath any TLS.
    pub fn receive(&mut self, out: &mut [u8]) -> Read {
        if !self.readable {
            return Read::Nothing;
        }
        let result = (&self.socket).read(out);
        // A short read has emptied the socket, which saves asking again.
        if result.as_ref().is_ok_and(|length| *length < out.len()) {
            self.readable = self.hung_up || matches!(result, Ok(0));
        }
        self.interpret_read(result)
    }

    pub fn interpret_read(&mut self, result: io::Result<usize>) -> Read {
        match result {
            // A write has taken the socket's error, so this is no clean end. EPIPE alone means that a FIN came first.
            Ok(0) => match self.writing {
                Writing::Broken(fault) if fault != Fault::System(libc::EPIPE) => Read::Failed(fault),
                _ => Read::End,
            },
            Ok(length) => Read::Data(length),
            Err(error) if error.kind() == ErrorKind::Interrupted => Read::Nothing,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Read::Nothing
            }
            Err(error) => Read::Failed(error.into()),
        }
    }

    pub fn write(&mut self, parts: &[IoSlice], scratch: &mut Scratch) {
        self.write_or_post(None, parts, scratch);
    }

    /// Given the link's id, it may leave the bytes in the outbox, which must then be emptied before the turn ends.
    pub fn write_or_post(&mut self, id: Option<Id>, parts: &[IoSlice], scratch: &mut Scratch) {
        self.send_posted(&mut scratch.outbox);
        if self.writing != Writing::Open {
            return;
        }
        let Some(tls) = &mut self.tls else {
            return self.send_or_post(id, parts, &mut scratch.outbox);
        };
        let plaintext: &[u8] = if let [only] = parts {
            only
        } else {
            scratch.joined.clear();
            parts.iter().for_each(|part| scratch.joined.extend_from_slice(part));
            &scratch.joined
        };
        match tls.seal(Some(plaintext), &mut scratch.outgoing) {
            Ok(records) => self.send_or_post(id, &[IoSlice::new(records)], &mut scratch.outbox),
            Err(fault) => self.break_writing(fault),
        }
    }

    fn send_or_post(&mut self, id: Option<Id>, parts: &[IoSlice], outbox: &mut Outbox) {
        self.written += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        self.posted = id.filter(|_| !self.is_blocked()).and_then(|id| outbox.post(id, parts));
        if self.posted.is_none() {
            self.send(parts);
        }
    }

    pub fn send_posted(&mut self, outbox: &mut Outbox) {
        if let Some(ticket) = self.posted.take() {
            self.send(&[IoSlice::new(outbox.withdraw(ticket))]);
        }
    }

    pub fn has_posted(&self) -> bool {
        self.posted.is_some()
    }

    /// Takes note of what became of its letter, and sends or keeps what the kernel has not taken.
    pub fn on_delivery(&mut self, bytes: &[u8], outcome: Option<io::Result<usize>>) {
        self.posted = None;
        match outcome {
            Some(Ok(taken)) if taken == bytes.len() => {}
            Some(Ok(taken)) => self.send(&[IoSlice::new(&bytes[taken..])]),
            Some(Err(error)) if is_of_the_connection(&error) => self.break_writing(error.into()),
            Some(Err(_)) | None => self.send(&[IoSlice::new(bytes)]),
        }
    }

    /// Says that nothing more will be written, without sending the FIN that closing the socket sends anyway.
    pub fn say_goodbye(&mut self, scratch: &mut Scratch) {
        self.send_posted(&mut scratch.outbox);
        if self.writing != Writing::Open {
            return;
        }
        if let Some(Ok(alert)) = self.tls.as_mut().map(|tls| tls.seal(None, &mut scratch.outgoing)) {
            self.send(&[IoSlice::new(alert)]);
        }
    }

    pub fn end(&mut self, scratch: &mut Scratch) {
        if self.tls.is_none()
            && let Some(ticket) = self.posted.take()
        {
            // The FIN can then share their packet.
            let last = scratch.outbox.withdraw(ticket);
            self.on_delivery(last, Some(self.socket.send_with_flags(last, MORE_TO_COME)));
        }
        self.say_goodbye(scratch);
        if self.writing == Writing::Open {
            self.writing = Writing::Ending;
            self.shut_down_if_due();
        }
    }

    /// Offers the unsent bytes to the kernel again. Returns whether it took any.
    pub fn flush(&mut self) -> bool {
        let taken = match transmit(&self.socket, &[IoSlice::new(self.unsent())]) {
            Ok(taken) => taken,
            Err(error) => {
                self.break_writing(error.into());
                return false;
            }
        };
        self.sent += taken;
        if self.sent == self.unsent.len() {
            self.drop_unsent();
            self.shut_down_if_due();
        }
        taken > 0
    }

    pub fn break_writing(&mut self, fault: Fault) {
        self.writing = Writing::Broken(fault);
        (self.readable, self.hung_up) = (true, true);
        self.posted = None;
        self.drop_unsent();
    }

    fn send(&mut self, parts: &[IoSlice]) {
        let mut taken = 0;
        if !self.is_blocked() {
            match transmit(&self.socket, parts) {
                Ok(length) => taken = length,
                Err(error) => return self.break_writing(error.into()),
            }
        } else if self.sent > 0 {
            self.unsent.drain(..self.sent);
            self.sent = 0;
        }
        for part in parts {
            let skipped = taken.min(part.len());
            taken -= skipped;
            self.unsent.extend_from_slice(&part[skipped..]);
        }
    }

    fn drop_unsent(&mut self) {
        (self.unsent, self.sent) = (Vec::new(), 0);
    }

    fn shut_down_if_due(&mut self) {
        if self.writing == Writing::Ending && !self.is_blocked() {
            self.writing = Writing::Ended;
            // It fails only on a connection that is gone, which the next read reports.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }
}

/// Any other error is a full socket's or the ring's own, and an ordinary send gives the true answer.
fn is_of_the_connection(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::ECANCELED | libc::EINVAL | libc::ENOMEM))
}

fn transmit(socket: &Socket, parts: &[IoSlice]) -> io::Result<usize> {
    loop {
        let result = if let [only] = parts { socket.send(only) } else { socket.send_vectored(parts) };
        match result {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            result => return result,
        }
    }
}
