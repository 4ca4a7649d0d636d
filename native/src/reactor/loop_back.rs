//! Connections from the reactor to itself, for a worker's warm-up. They have no port, so nobody else can be reached.

use std::io;
use std::os::unix::net::UnixStream;

use socket2::{SockAddr, Socket};

use super::Reactor;

impl Reactor {
    pub fn set_loop_back(&mut self, is_on: bool) {
        self.looped_back = is_on.then(Vec::new);
    }

    /// The near end, if connections are looped back. The far end is announced as a client at `address`, with the
    /// port in place of a listener's number.
    pub(super) fn loop_back(&mut self, address: &SockAddr) -> io::Result<Option<Socket>> {
        let Some(far_ends) = &mut self.looped_back else { return Ok(None) };
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        far.set_nonblocking(true)?;
        far_ends.push((far.into(), address.clone()));
        Ok(Some(near.into()))
    }

    pub(super) fn accept_looped_back(&mut self, input: &mut [u8]) {
        while let Some((socket, address)) = self.looped_back.as_mut().and_then(Vec::pop) {
            let port = address.as_socket().map_or(0, |address| address.port());
            self.admit(port.into(), socket, &address, input);
        }
    }
}
