//! What one operation of each workload does, and what it checks.

use crate::body::{self, Framing};
use crate::browser;
use crate::dial::{self, Path};
use crate::distance;
use crate::multiplex::{Call, Kind, Link, Protocol};
use crate::tls;
use crate::websocket::{self, Frame};
use crate::wire::{Stream, Wire, ensure, field};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use std::{io, sync::Arc, time::Duration};
use tokio::time;
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

const COMMON_FIELDS: &str = "User-Agent: router2g-bench\r\nAccept: */*\r\n";
const MESSAGE_TOO_LONG: &str = "a WebSocket message is at most 65,535 bytes";
const WEBSOCKET_KEY: &str = "cm91dGVyMmcgYmVuY2ghIQ==";

#[derive(Clone, Copy)]
enum Workload {
    /// A GET on a connection that is kept.
    Get,
    /// The same with a browser's fields.
    Browse,
    /// A unary gRPC call.
    Grpc,
    /// A POST on a connection that is kept.
    Post,
    /// A GET whose reply is left unread until the next operation, which reads it.
    Stall,
    /// A message and its echo, in a tunnel that is kept.
    Echo,
    /// Connect, upgrade, one message, the closing handshake.
    Connect,
}

pub struct Plan {
    workload: Workload,
    /// Connections take these in turn.
    paths: Vec<Path>,
    /// Whether every response must carry a request id.
    proxied: bool,
    tls: Option<TlsConnector>,
    /// Absent for HTTP/1.1.
    protocol: Option<Protocol>,
    /// How many are open at once on each connection.
    streams: usize,
    /// What is added to each round trip.
    distance: Duration,
    /// Connections take these in turn.
    hosts: Vec<String>,
    path: String,
    /// The length of the body or message.
    bytes: u64,
    chunked: bool,
    pub connections: usize,
    /// Between two operations of one connection.
    pub pause: Duration,
    timeout: Duration,
    /// How often WebSockets are looked at for pings, between bursts.
    pub ping_check: Duration,
}

impl Plan {
    pub fn parse(json: &str) -> io::Result<Self> {
        let plan: Value = serde_json::from_str(json)?;
        let missing = |name: &str| io::Error::other(format!("the plan has no valid \"{name}\""));
        let number = |name: &str| plan[name].as_u64().ok_or_else(|| missing(name));
        let (workload, longest) = match plan["workload"].as_str() {
            Some("get") => (Workload::Get, u64::MAX),
            Some("browse") => (Workload::Browse, u64::MAX),
            Some("grpc") => (Workload::Grpc, u64::MAX),
            Some("post") => (Workload::Post, u64::MAX),
            Some("stall") => (Workload::Stall, u64::MAX),
            Some("echo") => (Workload::Echo, websocket::LONGEST_PAYLOAD),
            Some("connect") => (Workload::Connect, websocket::LONGEST_PAYLOAD),
            _ => return Err(missing("workload")),
        };
        ensure(number("bytes")? <= longest, MESSAGE_TOO_LONG)?;
        let hosts: Vec<String> = serde_json::from_value(plan["hosts"].clone())?;
        ensure(!hosts.is_empty(), "the plan has no hosts")?;
        let protocol = match plan["protocol"].as_str() {
            None => None,
            Some("h2") => Some(Protocol::Http2),
            Some("spdy/3.1") => {
                let dictionary = plan["dictionary"].as_str().and_then(|text| STANDARD.decode(text).ok());
                Some(Protocol::Spdy { dictionary: dictionary.ok_or_else(|| missing("dictionary"))? })
            }
            Some(_) => return Err(missing("protocol")),
        };
        let is_carried = match protocol {
            None => !matches!(workload, Workload::Grpc),
            Some(Protocol::Http2) => !matches!(workload, Workload::Echo | Workload::Connect),
            Some(Protocol::Spdy { .. }) => matches!(workload, Workload::Get),
        };
        ensure(is_carried, "the plan's protocol does not carry its workload")?;
        ensure(protocol.is_none() || plan["tls"] == true, "HTTP/2 and SPDY need TLS")?;
        let alpn = protocol.as_ref().map_or("http/1.1", Protocol::alpn);
        let addresses: Vec<String> = match plan["port"].as_u64() {
            Some(port) if plan["addresses"].is_null() => vec![format!("127.0.0.1:{port}")],
            _ => serde_json::from_value(plan["addresses"].clone()).map_err(|_| missing("addresses"))?,
        };
        ensure(!addresses.is_empty(), "the plan has no addresses")?;
        let sources: Option<Vec<_>> =
            serde_json::from_value(plan["sources"].clone()).map_err(|_| missing("sources"))?;
        Ok(Self {
            workload,
            paths: dial::paths(&addresses, &sources.unwrap_or_default())?,
            proxied: plan["proxied"] != false,
            tls: (plan["tls"] == true).then(|| tls::connector(alpn)).transpose()?,
            streams: if protocol.is_some() { number("streams")? as usize } else { 1 },
            distance: Duration::from_millis(plan["roundTripMs"].as_u64().unwrap_or(0)),
            protocol,
            hosts,
            path: plan["path"].as_str().ok_or_else(|| missing("path"))?.into(),
            bytes: number("bytes")?,
            chunked: plan["chunked"] == true,
            connections: number("connections")? as usize,
            pause: Duration::from_millis(number("pauseMs")?),
            timeout: Duration::from_millis(number("timeoutMs")?),
            ping_check: Duration::from_millis(number("pingCheckMs")?),
        })
    }

    async fn connect(&self, path: Path, host: &str) -> io::Result<Box<dyn Stream>> {
        let stream = path.connect().await?;
        if self.distance.is_zero() {
            self.secure(stream, host).await
        } else {
            self.secure(distance::lengthen(stream, self.distance), host).await
        }
    }

    async fn secure(&self, stream: impl Stream + 'static, host: &str) -> io::Result<Box<dyn Stream>> {
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = tls.connect(name, stream).await?;
        if let Some(protocol) = &self.protocol {
            let chosen = stream.get_ref().1.alpn_protocol();
            ensure(chosen == Some(protocol.alpn().as_bytes()), "the proxy did not agree to the protocol")?;
        }
        Ok(Box::new(stream))
    }

    pub fn stalls_streams(&self) -> bool {
        matches!(self.workload, Workload::Stall) && self.protocol.is_some()
    }

    fn call(&self, host: &str) -> Call {
        let kind = match self.workload {
            Workload::Browse => Kind::Browse,
            Workload::Grpc => Kind::Grpc,
            Workload::Post => Kind::Post,
            Workload::Stall => Kind::Stall(self.streams),
            Workload::Get | Workload::Echo | Workload::Connect => Kind::Get,
        };
        Call { kind, host: host.into(), path: self.path.clone(), length: self.bytes, proxied: self.proxied }
    }

    fn request_head(&self, host: &str, connection: usize) -> String {
        let Self { path, bytes, .. } = self;
        let version_and_fields = format!("HTTP/1.1\r\nHost: {host}\r\n{COMMON_FIELDS}");
        let query = if self.chunked { "?chunked" } else { "" };
        match self.workload {
            Workload::Get | Workload::Stall => format!("GET {path}/{bytes}{query} {version_and_fields}\r\n"),
            Workload::Browse => browser::head(host, path, *bytes, connection),
            Workload::Grpc => String::new(),
            Workload::Post => format!("POST {path}/{bytes} {version_and_fields}"),
            Workload::Echo | Workload::Connect => format!(
                "GET {path} {version_and_fields}Connection: Upgrade\r\nUpgrade: websocket\r\n\
                 Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {WEBSOCKET_KEY}\r\n\r\n"
            ),
        }
    }
}

pub struct Client {
    plan: Arc<Plan>,
    path: Path,
    host: String,
    head: Vec<u8>,
    /// Absent before the first operation and after a failed one.
    wire: Option<Wire>,
    /// Takes the place of `wire` under HTTP/2 and SPDY.
    link: Arc<Link>,
    /// Where in the pattern the last message began: no two in a row are alike, nor those of two clients.
    message_offset: u64,
    message_length: u64,
}

impl Client {
    /// One for each stream, but stalled streams share one.
    pub fn of_connection(plan: &Arc<Plan>, index: usize) -> impl Iterator<Item = Self> {
        let host = &plan.hosts[index % plan.hosts.len()];
        let link = Arc::new(Link::new(plan.call(host)));
        let clients = if plan.stalls_streams() { 1 } else { plan.streams };
        (0..clients).map(move |_| Self {
            plan: plan.clone(),
            path: plan.paths[index % plan.paths.len()],
            host: host.clone(),
            head: plan.request_head(host, index).into_bytes(),
            wire: None,
            link: link.clone(),
            message_offset: index as u64 * 641,
            message_length: plan.bytes,
        })
    }

    pub fn resize_messages(&mut self, bytes: u64) -> io::Result<()> {
        self.message_length = bytes;
        ensure(bytes <= websocket::LONGEST_PAYLOAD, MESSAGE_TOO_LONG)
    }

    pub fn holds_websocket(&self) -> bool {
        matches!(self.plan.workload, Workload::Echo) && self.wire.is_some()
    }

    /// Answers a ping that comes in that time. Anything else, a failure too, is left for the next operation to report.
    pub async fn answer_ping(&mut self, within: Duration) {
        let Some(wire) = &mut self.wire else { return };
        let ping = |bytes: &[u8]| Ok(Frame::parse(bytes)?.filter(|(_, frame)| frame.kind == websocket::PING));
        if let Ok(Ok(ping)) = time::timeout(within, wire.parse(ping)).await {
            let _ = wire.send(&Frame { kind: websocket::PONG, ..ping }.as_client()).await;
        }
    }

    /// Keeps the handshakes out of the next operation's time.
    pub async fn connect_in_time(&mut self) -> io::Result<()> {
        let protocol =
            self.plan.protocol.as_ref().ok_or_else(|| io::Error::other("only HTTP/2 and SPDY connect ahead"))?;
        let session = self.link.session(protocol, Box::pin(self.plan.connect(self.path, &self.host)));
        time::timeout(self.plan.timeout, session).await?.map(drop)
    }

    pub async fn operate_in_time(&mut self) -> io::Result<()> {
        let outcome = time::timeout(self.plan.timeout, self.operate()).await;
        outcome.unwrap_or_else(|_| Err(io::Error::other("no reply in time")))
    }

    async fn operate(&mut self) -> io::Result<()> {
        let connect = || Box::pin(self.plan.connect(self.path, &self.host));
        if let Some(protocol) = &self.plan.protocol {
            return self.link.operate(protocol, async { connect().await }).await;
        }
        let fresh = self.wire.is_none();
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => Wire::from_boxed(connect().await?),
        };
        match self.plan.workload {
            Workload::Get | Workload::Browse => {
                wire.send(&self.head).await?;
                if !receive_response(&mut wire, self.plan.proxied, self.plan.bytes).await? {
                    return Ok(());
                }
            }
            Workload::Grpc => unreachable!("the plan has a protocol"),
            Workload::Post => {
                body::send(&mut wire, &self.head, self.plan.bytes, self.plan.chunked).await?;
                receive_response(&mut wire, self.plan.proxied, 0).await?;
            }
            Workload::Stall if fresh => wire.send(&self.head).await?,
            Workload::Stall => return receive_response(&mut wire, self.plan.proxied, self.plan.bytes).await.map(drop),
            Workload::Echo => {
                if fresh {
                    self.upgrade(&mut wire).await?;
                }
                round_trip(&mut wire, self.next_message()).await?;
            }
            Workload::Connect => {
                self.upgrade(&mut wire).await?;
                round_trip(&mut wire, self.next_message()).await?;
                round_trip(&mut wire, Frame { kind: websocket::CLOSE, payload: 1000u16.to_be_bytes().into() }).await?;
                return wire.require_end().await;
            }
        }
        self.wire = Some(wire);
        Ok(())
    }

    async fn upgrade(&mut self, wire: &mut Wire) -> io::Result<()> {
        wire.send(&self.head).await?;
        let accept = websocket::accept_value(WEBSOCKET_KEY.as_bytes());
        receive_head(wire, 101, |fields| {
            ensure(field(fields, "sec-websocket-accept") == Some(accept.as_bytes()), "a wrong Sec-WebSocket-Accept")
        })
        .await
    }

    fn next_message(&mut self) -> Frame {
        self.message_offset += 1;
        Frame { kind: websocket::BINARY, payload: body::piece(self.message_offset, self.message_length).into() }
    }
}

async fn receive_head<T>(
    wire: &mut Wire,
    status: u16,
    read_fields: impl Fn(&[httparse::Header]) -> io::Result<T>,
) -> io::Result<T> {
    wire.parse(|bytes| {
        let mut fields = [httparse::EMPTY_HEADER; 24];
        let mut head = httparse::Response::new(&mut fields);
        let httparse::Status::Complete(used) = head.parse(bytes).map_err(io::Error::other)? else { return Ok(None) };
        if head.code != Some(status) {
            let cause = field(head.headers, "x-refused").or(field(head.headers, "x-cf-routererror"));
            let cause = cause.unwrap_or(head.reason.unwrap_or_default().as_bytes()).escape_ascii();
            return Err(io::Error::other(format!("status {} ({cause})", head.code.unwrap_or_default())));
        }
        Ok(Some((used, read_fields(head.headers)?)))
    })
    .await
}

/// Returns whether the connection may be used again.
async fn receive_response(wire: &mut Wire, proxied: bool, length: u64) -> io::Result<bool> {
    let (framing, is_kept) = receive_head(wire, 200, |fields| {
        ensure(!proxied || field(fields, "x-vcap-request-id").is_some(), "a response has no X-Vcap-Request-Id")?;
        Ok((Framing::of(fields)?, field(fields, "connection") != Some(b"close")))
    })
    .await?;
    ensure(body::receive(wire, framing).await? == length, "a body has the wrong length")?;
    ensure(wire.unread().is_empty(), "stray bytes follow a response").map(|()| is_kept)
}

async fn round_trip(wire: &mut Wire, sent: Frame) -> io::Result<()> {
    wire.send(&sent.as_client()).await?;
    loop {
        let echo = wire.parse(Frame::parse).await?;
        if echo.kind != websocket::PING {
            return ensure(echo.kind == sent.kind && echo.payload == sent.payload, "an echo differs from its message");
        }
        wire.send(&Frame { kind: websocket::PONG, ..echo }.as_client()).await?;
    }
}
