use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use super::{Reactor, Role};
use crate::batch::Event;
use crate::fault::Fault;
use crate::slab::Id;

impl Reactor {
    /// The link's first event is `Connected` or `Failed`.
    pub fn connect(&mut self, address: SocketAddr) -> Result<Id, Fault> {
        let socket = nonblocking_socket(Domain::for_address(address))?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error.into()),
            _ => self.add(socket, Role::Connecting),
        }
    }

    pub(super) fn finish_connecting(&mut self, id: Id, event: &mio::event::Event) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.link.hung_up
            && let Ok(Some(error)) | Err(error) = entry.link.socket.take_error()
        {
            return self.fail(id, error.into());
        }
        if event.is_writable() || entry.link.readable {
            entry.role = Role::Script;
            self.events.push(Event::Connected, id, 0, 0);
            self.wake(id);
        }
    }
}

#[cfg(target_os = "linux")]
fn nonblocking_socket(domain: Domain) -> std::io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    // The router always speaks first, so the handshake's last ACK can travel with its first bytes.
    socket.set_tcp_quickack(false)?;
    Ok(socket)
}

#[cfg(not(target_os = "linux"))]
fn nonblocking_socket(domain: Domain) -> std::io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
