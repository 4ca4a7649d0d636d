//! One TLS connection on rustls's unbuffered API. Between records it holds no buffer.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};

use crate::fault::Fault;

/// Room for rustls's largest handshake message, 64 KiB, unless it comes in absurdly small records.
pub const MAX_UNPROCESSED: usize = 96 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    /// The bytes that the session began with have not been looked at.
    Fresh,
    Open,
    Closed,
    /// Reported once the plaintext before it has been delivered.
    Failed(Fault),
}

pub struct Session {
    connection: UnbufferedServerConnection,
    /// An incomplete record or handshake message. rustls keeps offsets into it, so every call must present it again.
    unprocessed: Vec<u8>,
    input: Input,
}

impl Session {
    pub fn accept(config: Arc<ServerConfig>, first_bytes: &[u8]) -> Result<Self, Fault> {
        if first_bytes.len() > MAX_UNPROCESSED {
            return Err(Fault::Tls);
        }
        let connection = UnbufferedServerConnection::new(config).map_err(|_| Fault::Tls)?;
        Ok(Self { connection, unprocessed: first_bytes.to_vec(), input: Input::Fresh })
    }

    pub fn unprocessed(&self) -> &[u8] {
        &self.unprocessed
    }

    /// Whether a read has something to report even if the socket is silent.
    pub fn has_input(&self) -> bool {
        self.input != Input::Open
    }

    pub fn peer_closed(&self) -> bool {
        self.input == Input::Closed
    }

    /// Decrypts `records`, which start with `unprocessed()`, into `out`. What the protocol must send goes to `reply`.
    pub fn open(&mut self, records: &mut [u8], out: &mut [u8], reply: &mut Vec<u8>) -> Result<usize, Fault> {
        if let Input::Failed(fault) = self.input {
            return Err(fault);
        }
        self.input = Input::Open;
        let (mut consumed, mut opened) = (0, 0);
        let failure = loop {
            let UnbufferedStatus { discard, state } = self.connection.process_tls_records(&mut records[consumed..]);
            consumed += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(Ok(record)) = traffic.next_record() {
                        let end = opened + record.payload.len();
                        out.get_mut(opened..end).ok_or(Fault::Tls)?.copy_from_slice(record.payload);
                        consumed += record.discard;
                        opened = end;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(data)) => encode(data, reply),
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed | ConnectionState::Closed) => {
                    self.input = Input::Closed;
                    self.unprocessed = records[consumed..].to_vec();
                    return Ok(opened);
                }
                Ok(ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake) => break None,
                Ok(_) | Err(_) => break Some(Fault::Tls),
            }
        };
        let rest = &mut records[consumed..];
        match failure.or((rest.len() > MAX_UNPROCESSED).then_some(Fault::Tls)) {
            None => self.unprocessed = rest.to_vec(),
            Some(fault) => {
                self.take_alert(rest, reply);
                self.input = Input::Failed(fault);
            }
        }
        Ok(opened)
    }

    fn take_alert(&mut self, rest: &mut [u8], reply: &mut Vec<u8>) {
        // After an error rustls must not look at the input again, and it does not while it has something to send.
        while self.connection.wants_write() {
            let Ok(ConnectionState::EncodeTlsData(data)) = self.connection.process_tls_records(rest).state else {
                return;
            };
            encode(data, reply);
        }
    }

    pub fn seal<'a>(&mut self, plaintext: &[u8], out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        self.write_with(out, |traffic, out| traffic.encrypt(plaintext, out))
    }

    pub fn seal_close<'a>(&mut self, out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        self.write_with(out, |traffic, out| traffic.queue_close_notify(out))
    }

    fn write_with<'a>(
        &mut self,
        out: &'a mut Vec<u8>,
        write: impl Fn(&mut WriteTraffic<ServerConnectionData>, &mut [u8]) -> Result<usize, EncryptError>,
    ) -> Result<&'a [u8], Fault> {
        if matches!(self.input, Input::Fresh | Input::Failed(_)) {
            return Err(Fault::Tls);
        }
        let state = self.connection.process_tls_records(&mut self.unprocessed).state;
        let Ok(ConnectionState::WriteTraffic(mut traffic)) = state else { return Err(Fault::Tls) };
        loop {
            match write(&mut traffic, out) {
                Ok(length) => return Ok(&out[..length]),
                Err(EncryptError::InsufficientSize(need)) => out.resize(need.required_size, 0),
                Err(EncryptError::EncryptExhausted) => return Err(Fault::Tls),
            }
        }
    }
}

fn encode<Side>(mut data: EncodeTlsData<Side>, reply: &mut Vec<u8>) {
    let start = reply.len();
    while let Err(EncodeError::InsufficientSize(need)) = data.encode(&mut reply[start..]) {
        reply.resize(start + need.required_size, 0);
    }
}
