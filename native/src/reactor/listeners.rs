use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Token};
use socket2::{SockAddr, Socket, TcpKeepalive};

use super::{FIRST_LISTENER, Reactor, Role};
use crate::batch::Event;

/// Few enough that JavaScript can stop a worker from taking more than its share.
const ACCEPTS_PER_TURN: usize = 16;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Paused,
    Empty,
    Waiting,
    /// Out of descriptors or memory. Trying again at once would spin.
    Starved,
}

pub(super) struct Listener {
    socket: Socket,
    state: State,
}

impl Reactor {
    /// Starts accepting on a bound socket, and returns the listener's number.
    pub fn listen(&mut self, socket: Socket, backlog: i32) -> io::Result<usize> {
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit both options, which saves their calls for each connection.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        socket.listen(backlog)?;
        let number = self.listeners.len();
        self.listeners.push(Some(Listener { socket, state: State::Paused }));
        self.set_accepting(number, true)?;
        Ok(number)
    }

    pub fn set_accepting(&mut self, number: usize, accepting: bool) -> io::Result<()> {
        let Some(Some(listener)) = self.listeners.get_mut(number) else { return Ok(()) };
        let source = &mut SourceFd(&listener.socket.as_raw_fd());
        match (listener.state, accepting) {
            (State::Paused, true) => {
                self.poll.registry().register(source, Token(FIRST_LISTENER + number), Interest::READABLE)?;
                listener.state = State::Empty;
            }
            (State::Paused, false) | (_, true) => {}
            (_, false) => {
                self.poll.registry().deregister(source)?;
                listener.state = State::Paused;
            }
        }
        Ok(())
    }

    pub fn close_listener(&mut self, number: usize) -> io::Result<()> {
        // Other processes hold this socket too, so closing it would not take it out of the poll.
        self.set_accepting(number, false)?;
        self.listeners.get_mut(number).map(Option::take);
        Ok(())
    }

    pub(super) fn note_waiting(&mut self, number: usize) {
        if let Some(Some(listener @ Listener { state: State::Empty, .. })) = self.listeners.get_mut(number) {
            listener.state = State::Waiting;
        }
    }

    pub(super) fn can_accept(&self) -> bool {
        self.listeners.iter().flatten().any(|listener| listener.state == State::Waiting)
    }

    pub(super) fn retry_listeners(&mut self) {
        for listener in self.listeners.iter_mut().flatten().filter(|listener| listener.state == State::Starved) {
            listener.state = State::Waiting;
        }
    }

    pub(super) fn accept_waiting(&mut self, input: &mut [u8]) {
        for number in 0..self.listeners.len() {
            for _ in 0..ACCEPTS_PER_TURN {
                let Some(listener @ Listener { state: State::Waiting, .. }) = &mut self.listeners[number] else {
                    break;
                };
                match accept(&listener.socket) {
                    Ok((socket, peer)) => self.admit(number, socket, &peer, input),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => listener.state = State::Empty,
                    Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                    Err(_) => listener.state = State::Starved,
                }
            }
        }
    }

    pub(super) fn admit(&mut self, number: usize, socket: Socket, peer: &SockAddr, input: &mut [u8]) {
        let Some(peer) = peer.as_socket() else { return };
        let mut room = &mut input[self.events.input_used..];
        let before = room.len();
        let [high, low] = peer.port().to_be_bytes();
        let described =
            room.write_all(&[number as u8, high, low]).and_then(|()| write!(room, "{}", peer.ip().to_canonical()));
        let length = before - room.len();
        if described.is_ok()
            && let Ok(id) = self.add(socket, Role::Script)
        {
            self.events.push_input(Event::Accepted, id, length);
        }
    }
}

#[cfg(target_os = "linux")]
fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

/// On the BSDs and macOS an accepted socket is non-blocking because its listener is.
#[cfg(not(target_os = "linux"))]
fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept()
}
