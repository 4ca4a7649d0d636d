//! One TLS connection on rustls's unbuffered API. Between records it holds no buffer.

use std::rc::Rc;
use std::sync::Arc;

use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, ExtractedSecrets, ServerConfig, Side, Tls13CipherSuite};

use super::failure::Failure;
use super::moved::{Departure, Moved, record_length};
use super::secrets;
use super::server_name::{self, Renaming};
use crate::fault::Fault;

/// Room for rustls's largest handshake message, 64 KiB, unless it comes in absurdly small records.
pub const MAX_UNPROCESSED: usize = 96 * 1024;

/// rustls gives its two kinds of connection the same method, and no trait for it.
trait Connection {
    type Data;
    const SIDE: Side;
    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn common(&self) -> &CommonState;
    fn extract(self) -> Result<ExtractedSecrets, rustls::Error>;
}

impl Connection for UnbufferedServerConnection {
    type Data = ServerConnectionData;
    const SIDE: Side = Side::Server;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }

    fn common(&self) -> &CommonState {
        self
    }

    fn extract(self) -> Result<ExtractedSecrets, rustls::Error> {
        Ok(self.dangerous_into_kernel_connection()?.0)
    }
}

impl Connection for UnbufferedClientConnection {
    type Data = ClientConnectionData;
    const SIDE: Side = Side::Client;

    fn process<'c, 'i>(&'c mut self, records: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(records)
    }

    fn common(&self) -> &CommonState {
        self
    }

    fn extract(self) -> Result<ExtractedSecrets, rustls::Error> {
        Ok(self.dangerous_into_kernel_connection()?.0)
    }
}

/// Either side of a connection.
pub trait Session {
    /// None once it has left rustls.
    fn state(&self) -> Option<&CommonState>;
    /// Whether `into_moved` would succeed now.
    fn can_move(&self) -> bool;
    /// The same connection in a form that can be saved. It can go on in this process too.
    fn into_moved(self: Box<Self>) -> Result<Box<Moved>, Fault>;
    fn unprocessed(&self) -> &[u8];
    /// Whether a read has something to do even if the socket is silent.
    fn has_input(&self) -> bool;
    fn peer_closed(&self) -> bool;
    /// What rustls found wrong, if it has failed.
    fn failure(&self) -> Option<&Failure> {
        None
    }
    /// Decrypts `records`, which start with `unprocessed()`, into `out`. What the protocol must send goes to `reply`.
    fn open(&mut self, records: &mut [u8], out: &mut [u8], reply: &mut Vec<u8>) -> Result<usize, Fault>;
    /// Encrypts `plaintext` or, given none, the alert that closes this direction.
    fn seal<'a>(&mut self, plaintext: Option<&[u8]>, out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault>;
}

pub fn accept(config: Arc<ServerConfig>, first_bytes: &[u8]) -> Result<Box<dyn Session>, Fault> {
    if first_bytes.len() > MAX_UNPROCESSED {
        return Err(Fault::Tls);
    }
    let connection = UnbufferedServerConnection::new(config)?;
    Ok(Box::new(Unbuffered {
        connection,
        unprocessed: first_bytes.to_vec(),
        input: Input::Fresh,
        has_said_goodbye: false,
        failure: None,
        renaming: None,
    }))
}

/// The first read sends the hello.
pub fn connect(config: Arc<ClientConfig>, name: String) -> Result<Box<dyn Session>, Fault> {
    let name = ServerName::try_from(name).map_err(|_| Fault::TlsWrongName)?;
    let connection = UnbufferedClientConnection::new(config, name)?;
    Ok(Box::new(Unbuffered {
        connection,
        unprocessed: Vec::new(),
        input: Input::Fresh,
        has_said_goodbye: false,
        failure: None,
        renaming: None,
    }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    /// rustls has not had its first turn.
    Fresh,
    Open,
    Closed,
    /// Reported once the plaintext before it has been delivered.
    Failed(Fault),
}

struct Unbuffered<C> {
    connection: C,
    /// An incomplete record or handshake message. rustls keeps offsets into it, so every call must present it again.
    unprocessed: Vec<u8>,
    input: Input,
    has_said_goodbye: bool,
    failure: Option<Box<Failure>>,
    renaming: Option<Rc<Renaming>>,
}

impl<C: Connection> Unbuffered<C> {
    fn review_server_name(&mut self, records: &mut [u8]) {
        let state = self.connection.common();
        if C::SIDE == Side::Client || !state.is_handshaking() {
            self.renaming = None;
        // Once TLS 1.2 is agreed no hello can come, and its later handshake records are encrypted.
        } else if state.negotiated_cipher_suite().is_none_or(|suite| suite.tls13().is_some()) {
            self.renaming = server_name::rename(records).or(self.renaming.take());
        }
    }

    /// None if it cannot move now.
    fn movable_suite(&self) -> Option<&'static Tls13CipherSuite> {
        let is_settled = match self.input {
            // rustls keeps a whole record only if it holds part of a handshake message, and has decrypted it in place.
            Input::Open => record_length(&self.unprocessed).is_none_or(|length| length > self.unprocessed.len()),
            Input::Closed => true,
            Input::Fresh | Input::Failed(_) => false,
        };
        let state = self.connection.common();
        state.negotiated_cipher_suite()?.tls13().filter(|_| is_settled && !state.is_handshaking())
    }

    /// rustls changes its key as soon as the peer asks, but holds back the record that says so until the next write,
    /// and would leave without it. A write for which there is no room releases that record, and seals nothing.
    fn take_unsent(&mut self) -> Vec<u8> {
        if let Ok(ConnectionState::WriteTraffic(mut traffic)) = self.connection.process(&mut self.unprocessed).state {
            let _ = traffic.encrypt(&[0], &mut []);
        }
        let mut unsent = Vec::new();
        take_queued(&mut self.connection, &mut self.unprocessed, &mut unsent);
        unsent
    }
}

impl<C: Connection> Session for Unbuffered<C> {
    fn state(&self) -> Option<&CommonState> {
        Some(self.connection.common())
    }

    fn can_move(&self) -> bool {
        self.movable_suite().is_some()
    }

    fn into_moved(mut self: Box<Self>) -> Result<Box<Moved>, Fault> {
        let suite = self.movable_suite().ok_or(Fault::Tls)?;
        let unsent = self.take_unsent();
        let Self { connection, unprocessed, input, has_said_goodbye, .. } = *self;
        let (extracted, secrets) = secrets::shown_during(|| connection.extract());
        let departure = Departure {
            side: C::SIDE,
            suite,
            extracted: extracted?,
            secrets,
            unprocessed,
            unsent,
            peer_closed: input == Input::Closed,
            has_said_goodbye,
        };
        Moved::from_rustls(departure).ok_or(Fault::Tls)
    }

    fn unprocessed(&self) -> &[u8] {
        &self.unprocessed
    }

    fn has_input(&self) -> bool {
        self.input != Input::Open
    }

    fn peer_closed(&self) -> bool {
        self.input == Input::Closed
    }

    fn failure(&self) -> Option<&Failure> {
        self.failure.as_deref()
    }

    fn open(&mut self, records: &mut [u8], out: &mut [u8], reply: &mut Vec<u8>) -> Result<usize, Fault> {
        if let Input::Failed(fault) = self.input {
            return Err(fault);
        }
        self.review_server_name(records);
        let (mut consumed, mut opened) = (0, 0);
        self.input = loop {
            let UnbufferedStatus { discard, state } =
                server_name::during(self.renaming.clone(), || self.connection.process(&mut records[consumed..]));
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
                Ok(ConnectionState::PeerClosed | ConnectionState::Closed) => break Input::Closed,
                Ok(ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake) => break Input::Open,
                Ok(_) => break Input::Failed(Fault::Tls),
                Err(error) => {
                    self.failure = Some(Box::new(Failure::of(&error)));
                    break Input::Failed(error.into());
                }
            }
        };
        let rest = &mut records[consumed..];
        match self.input {
            Input::Failed(_) => take_queued(&mut self.connection, rest, reply),
            _ if rest.len() > MAX_UNPROCESSED => self.input = Input::Failed(Fault::Tls),
            _ => self.unprocessed = rest.to_vec(),
        }
        Ok(opened)
    }

    fn seal<'a>(&mut self, plaintext: Option<&[u8]>, out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        if matches!(self.input, Input::Fresh | Input::Failed(_)) {
            return Err(Fault::Tls);
        }
        let state = self.connection.process(&mut self.unprocessed).state;
        let Ok(ConnectionState::WriteTraffic(mut traffic)) = state else { return Err(Fault::Tls) };
        self.has_said_goodbye |= plaintext.is_none();
        loop {
            let sealed = match plaintext {
                Some(plaintext) => traffic.encrypt(plaintext, out),
                None => traffic.queue_close_notify(out),
            };
            match sealed {
                Ok(length) => return Ok(&out[..length]),
                Err(EncryptError::InsufficientSize(need)) => out.resize(need.required_size, 0),
                Err(EncryptError::EncryptExhausted) => return Err(Fault::Tls),
            }
        }
    }
}

fn take_queued(connection: &mut impl Connection, rest: &mut [u8], reply: &mut Vec<u8>) {
    // After an error rustls must not look at the input again, and it does not while it has something to send.
    while connection.common().wants_write() {
        let Ok(ConnectionState::EncodeTlsData(data)) = connection.process(rest).state else { return };
        encode(data, reply);
    }
}

fn encode<Data>(mut data: EncodeTlsData<Data>, reply: &mut Vec<u8>) {
    let start = reply.len();
    while let Err(EncodeError::InsufficientSize(need)) = data.encode(&mut reply[start..]) {
        reply.resize(start + need.required_size, 0);
    }
}
