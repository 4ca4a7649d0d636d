use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, SockAddr, Socket, Type};

use super::{Reactor, Role};
use crate::batch::Event;
use crate::fault::Fault;
use crate::link::{READ_STEP, Read};
use crate::slab::Id;
use crate::sockets;
use crate::tls::session::Session;

impl Reactor {
    /// The link's first event is `Connected`, once any handshake is over, or `Failed`.
    pub fn connect(
        &mut self,
        address: &SockAddr,
        source: Option<IpAddr>,
        tls: Option<Box<dyn Session>>,
    ) -> Result<Id, Fault> {
        let socket = self.loop_back(address)?.map_or_else(|| begin_connecting(address, source), Ok)?;
        let id = self.add(socket, Role::Connecting)?;
        if let Some(entry) = self.entries.get_mut(id) {
            entry.link.tls = tls;
        }
        Ok(id)
    }

    pub(super) fn finish_connecting(&mut self, id: Id, event: &mio::event::Event) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if entry.link.hung_up
            && let Ok(Some(error)) | Err(error) = entry.link.socket.take_error()
        {
            return self.fail(id, error.into());
        }
        if !event.is_writable() && !entry.link.readable {
            return;
        }
        if entry.link.tls.is_some() {
            entry.role = Role::Securing;
        } else {
            entry.role = Role::Script;
            self.events.push(Event::Connected, id, 0, 0);
        }
        self.wake(id);
    }

    pub(super) fn read_securing(&mut self, id: Id, room: &mut [u8]) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        match entry.link.read(room, READ_STEP, &mut self.scratch) {
            Read::End | Read::Failed(Fault::System(_)) => self.fail(id, Fault::Tls),
            Read::Failed(fault) => self.fail(id, fault),
            _ if entry.link.is_handshaking() => self.after_read(id),
            read => {
                entry.role = Role::Script;
                self.events.push(Event::Connected, id, 0, 0);
                self.report(id, read);
            }
        }
    }
}

fn begin_connecting(address: &SockAddr, source: Option<IpAddr>) -> std::io::Result<Socket> {
    let socket = nonblocking_socket(address.domain())?;
    if !address.is_unix() {
        tune_tcp(&socket)?;
    }
    if let Some(source) = source {
        sockets::bind_no_port(&socket);
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    match socket.connect(address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

fn tune_tcp(socket: &Socket) -> std::io::Result<()> {
    // The router always speaks first, so the handshake's last ACK can travel with its first bytes.
    #[cfg(target_os = "linux")]
    socket.set_tcp_quickack(false)?;
    socket.set_tcp_nodelay(true)
}

#[cfg(target_os = "linux")]
fn nonblocking_socket(domain: Domain) -> std::io::Result<Socket> {
    Socket::new(domain, Type::STREAM.nonblocking(), None)
}

#[cfg(not(target_os = "linux"))]
fn nonblocking_socket(domain: Domain) -> std::io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
