//! A connection that several clients share, each with one stream at a time.

use crate::wire::{Stream, ensure};
use crate::{http2, spdy};
use std::io;
use tokio::sync::Mutex;

/// Chrome's receive windows.
pub const STREAM_WINDOW: u32 = 6 << 20;
pub const CONNECTION_WINDOW: u32 = 15 << 20;

pub enum Protocol {
    Http2,
    Spdy { dictionary: Vec<u8> },
}

impl Protocol {
    pub fn alpn(&self) -> &'static str {
        match self {
            Self::Http2 => "h2",
            Self::Spdy { .. } => "spdy/3.1",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A GET with five fields. SPDY carries no other kind.
    Get,
    /// A GET with a browser's fields.
    Browse,
    Post,
    Grpc,
    /// So many GETs, whose windows stay shut until the next operation.
    Stall(usize),
}

/// The request that every stream of a connection makes.
#[derive(Clone)]
pub struct Call {
    pub kind: Kind,
    pub host: String,
    pub path: String,
    /// Of a POST's body, of both gRPC messages, or else of the reply's body.
    pub length: u64,
    pub proxied: bool,
}

impl Call {
    pub fn target(&self) -> String {
        format!("{}/{}", self.path, self.length)
    }

    pub fn check_head<'a>(proxied: bool, status: &[u8], field: impl Fn(&str) -> Option<&'a [u8]>) -> io::Result<()> {
        if status != b"200" {
            let cause = field("x-refused").or(field("x-cf-routererror")).unwrap_or(b"no cause given");
            return Err(io::Error::other(format!("status {} ({})", status.escape_ascii(), cause.escape_ascii())));
        }
        ensure(!proxied || field("x-vcap-request-id").is_some(), "a response has no X-Vcap-Request-Id")
    }
}

#[derive(Clone)]
pub enum Session {
    Http2(http2::Session),
    Spdy(spdy::Session),
}

pub struct Link {
    call: Call,
    /// Absent before the first operation and after a failed one.
    session: Mutex<Option<Session>>,
}

impl Link {
    pub fn new(call: Call) -> Self {
        Self { call, session: Mutex::default() }
    }

    /// One request and its reply. `connect` is awaited only if there is no connection.
    pub async fn operate<S: Stream + 'static>(
        &self,
        protocol: &Protocol,
        connect: impl Future<Output = io::Result<S>>,
    ) -> io::Result<()> {
        let outcome = match self.session(protocol, connect).await? {
            Session::Http2(session) => session.operate().await,
            Session::Spdy(session) => session.get().await,
        };
        if outcome.is_err() {
            *self.session.lock().await = None;
        }
        outcome
    }

    pub async fn session<S: Stream + 'static>(
        &self,
        protocol: &Protocol,
        connect: impl Future<Output = io::Result<S>>,
    ) -> io::Result<Session> {
        Ok(match &mut *self.session.lock().await {
            Some(session) => session.clone(),
            absent => absent.insert(Box::pin(self.open(protocol, connect.await?)).await?).clone(),
        })
    }

    async fn open(&self, protocol: &Protocol, stream: impl Stream + 'static) -> io::Result<Session> {
        Ok(match protocol {
            Protocol::Http2 => Session::Http2(http2::Session::open(stream, &self.call).await?),
            Protocol::Spdy { dictionary } => Session::Spdy(spdy::Session::open(stream, &self.call, dictionary)?),
        })
    }
}
