//! Where each connection goes, and where it comes from.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use tokio::net::{TcpSocket, TcpStream};

#[derive(Clone, Copy)]
pub struct Path {
    to: SocketAddr,
    from: Option<IpAddr>,
}

/// Every address from every source. Addresses change fastest.
pub fn paths(addresses: &[String], sources: &[IpAddr]) -> io::Result<Vec<Path>> {
    let addresses = addresses.iter().map(|address| resolve(address)).collect::<io::Result<Vec<_>>>()?;
    let sources = if sources.is_empty() { vec![None] } else { sources.iter().copied().map(Some).collect() };
    Ok(sources.into_iter().flat_map(|from| addresses.iter().map(move |&to| Path { to, from })).collect())
}

/// Prefers IPv4, as the sources are.
fn resolve(address: &str) -> io::Result<SocketAddr> {
    let found = address.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| io::Error::other(format!("\"{address}\" is not a known host and a port")))
}

impl Path {
    pub async fn connect(self) -> io::Result<TcpStream> {
        let socket = if self.to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(true)?;
        if let Some(from) = self.from {
            choose_port_at_connect(&socket)?;
            socket.bind((from, 0).into())?;
        }
        socket.connect(self.to).await
    }
}

/// A port that `bind` chooses is kept from every `connect` on the machine, the proxy's too.
fn choose_port_at_connect(socket: &TcpSocket) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the socket is open, and `value` points at `size` bytes that outlive the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, value, size) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
