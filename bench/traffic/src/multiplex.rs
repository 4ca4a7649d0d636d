//! A connection that several clients share, each with one stream at a time.

use crate::wire::{Stream, ensure};
use crate::{http2, spdy};
use std::io;
use tokio::sync::Mutex;

/// The receive window of a connection and of each stream. Large, as a browser's is.
pub const WINDOW: u32 = 1 << 23;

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

/// The request that every stream of a connection makes.
#[derive(Clone)]
pub struct Get {
    pub host: String,
    pub target: String,
    /// Of the reply's body.
    pub length: u64,
    pub proxied: bool,
}

impl Get {
    pub fn check_head<'a>(proxied: bool, status: &[u8], field: impl Fn(&str) -> Option<&'a [u8]>) -> io::Result<()> {
        if status != b"200" {
            let cause = field("x-refused").or(field("x-cf-routererror")).unwrap_or(b"no cause given");
            return Err(io::Error::other(format!("status {} ({})", status.escape_ascii(), cause.escape_ascii())));
        }
        ensure(!proxied || field("x-vcap-request-id").is_some(), "a response has no X-Vcap-Request-Id")
    }
}

#[derive(Clone)]
enum Session {
    Http2(http2::Session),
    Spdy(spdy::Session),
}

pub struct Link {
    get: Get,
    /// Absent before the first operation and after a failed one.
    session: Mutex<Option<Session>>,
}

impl Link {
    pub fn new(get: Get) -> Self {
        Self { get, session: Mutex::default() }
    }

    /// One request and its reply. `connect` is awaited only if there is no connection.
    pub async fn operate<S: Stream + 'static>(
        &self,
        protocol: &Protocol,
        connect: impl Future<Output = io::Result<S>>,
    ) -> io::Result<()> {
        let session = match &mut *self.session.lock().await {
            Some(session) => session.clone(),
            absent => absent.insert(Box::pin(self.open(protocol, connect.await?)).await?).clone(),
        };
        let outcome = match session {
            Session::Http2(session) => session.get().await,
            Session::Spdy(session) => session.get().await,
        };
        if outcome.is_err() {
            *self.session.lock().await = None;
        }
        outcome
    }

    async fn open(&self, protocol: &Protocol, stream: impl Stream + 'static) -> io::Result<Session> {
        Ok(match protocol {
            Protocol::Http2 => Session::Http2(http2::Session::open(stream, &self.get).await?),
            Protocol::Spdy { dictionary } => Session::Spdy(spdy::Session::open(stream, &self.get, dictionary)?),
        })
    }
}
