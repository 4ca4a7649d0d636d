//! The app behind every contender.
//!
//! `GET …/N` answers with N bytes, chunked when the target ends in `?chunked`. `POST …/N` answers 200 if its body
//! was the right N bytes. An upgrade becomes a WebSocket echo. A GET under `/slow/` is answered after 50 ms.
//! A connection that starts with HTTP/2's preface is served gRPC.

use crate::body::{self, Framing};
use crate::delay::Delay;
use crate::websocket::{self, Frame};
use crate::wire::{Wire, field};
use crate::{browser, grpc};
use std::{io, process, thread};
use tokio::net::TcpSocket;

/// A contender that left one out would be doing less work than the others.
const REQUIRED_FIELDS: [&str; 5] =
    ["X-Forwarded-For", "X-Forwarded-Proto", "X-Vcap-Request-Id", "X-Request-Start", "X-CF-InstanceID"];
const OK: &[u8] =
    b"HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: application/octet-stream\r\n";

enum Request {
    Download { length: u64, chunked: bool, slow: bool },
    Upload { length: u64, framing: Framing },
    Upgrade { accept: String },
    Http2,
    Refused { reason: String },
}

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Any free one, if 0.
    port: u16,
    /// No proxy of the benchmark's stands in front, so the forwarding fields are not insisted on.
    direct: bool,
    /// Bytes, or the kernel's choice if 0. Thousands of stalled replies would use up the kernel's memory for TCP.
    send_buffer: u16,
}

impl Settings {
    /// Why a request with these fields is refused, if it is.
    pub fn objection<'a>(self, field: impl Fn(&str) -> Option<&'a [u8]>) -> Option<String> {
        let required: &[&str] = if self.direct { &[] } else { &REQUIRED_FIELDS };
        let name = required.iter().find(|name| field(name).is_none_or(<[u8]>::is_empty))?;
        Some(format!("the backend got no {name}"))
    }

    pub fn parse(flags: &[String]) -> io::Result<Self> {
        let mut settings = Self::default();
        let mut words = flags.iter();
        while let Some(flag) = words.next() {
            let mut number = || {
                let number = words.next().and_then(|word| word.parse::<u16>().ok());
                number.ok_or_else(|| io::Error::other(format!("{flag} takes a number up to 65535")))
            };
            match flag.as_str() {
                "--direct" => settings.direct = true,
                "--send-buffer" => settings.send_buffer = number()?,
                "--port" => settings.port = number()?,
                _ => return Err(io::Error::other(format!("the backend has no flag {flag}"))),
            }
        }
        Ok(settings)
    }
}

pub async fn serve(settings: Settings) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    // Lets a fixed port be taken again while its last connections are in TIME_WAIT.
    socket.set_reuseaddr(settings.port != 0)?;
    socket.bind(([127, 0, 0, 1], settings.port).into())?;
    // Accepted sockets inherit these.
    socket.set_nodelay(true)?;
    if settings.send_buffer != 0 {
        socket.set_send_buffer_size(settings.send_buffer.into())?;
    }
    let listener = socket.listen(4096)?;
    println!("{}", serde_json::json!({ "port": listener.local_addr()?.port() }));
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    let delay = Delay::start()?;
    loop {
        let (stream, _) = listener.accept().await?;
        // A failure closes the connection, which the load generator sees and counts.
        tokio::spawn(converse(Wire::new(stream), settings, delay.clone()));
    }
}

async fn converse(mut wire: Wire, settings: Settings, delay: Delay) -> io::Result<()> {
    loop {
        match wire.parse(|bytes| parse_request(bytes, settings)).await? {
            Request::Download { length, chunked, slow } => {
                if slow {
                    delay.wait().await?;
                }
                body::send(&mut wire, OK, length, chunked).await?;
            }
            Request::Upload { length, framing } => match body::receive(&mut wire, framing).await {
                Ok(received) if received == length => body::send(&mut wire, OK, 0, false).await?,
                Ok(received) => return refuse(wire, &format!("the backend got {received} of {length} bytes")).await,
                Err(error) => return refuse(wire, &error.to_string()).await,
            },
            Request::Upgrade { accept } => return echo(wire, &accept).await,
            Request::Http2 => return Box::pin(grpc::serve(wire.into_stream(), settings)).await,
            Request::Refused { reason } => return refuse(wire, &reason).await,
        }
    }
}

fn parse_request(bytes: &[u8], settings: Settings) -> io::Result<Option<(usize, Request)>> {
    if bytes.starts_with(b"PRI ") {
        return Ok(Some((0, Request::Http2)));
    }
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Request::new(&mut fields);
    match head.parse(bytes).map_err(io::Error::other)? {
        httparse::Status::Complete(used) => Ok(Some((used, interpret(&head, settings)?))),
        httparse::Status::Partial => Ok(None),
    }
}

fn interpret(head: &httparse::Request, settings: Settings) -> io::Result<Request> {
    if let Some(reason) = settings.objection(|name| field(head.headers, name)) {
        return Ok(Request::Refused { reason });
    }
    if let (Some(_), Some(key)) = (field(head.headers, "upgrade"), field(head.headers, "sec-websocket-key")) {
        return Ok(Request::Upgrade { accept: websocket::accept_value(key) });
    }
    let target = head.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if let Some(name) = browser::altered_field(path, head.headers) {
        return Ok(Request::Refused { reason: format!("the backend did not get the browser's {name}") });
    }
    let Some(length) = path.rsplit('/').next().and_then(|last| last.parse().ok()) else {
        return Ok(Request::Refused { reason: "the path does not end in a length".into() });
    };
    Ok(match head.method {
        Some("POST") => Request::Upload { length, framing: Framing::of(head.headers)? },
        _ => Request::Download { length, chunked: query == "chunked", slow: path.starts_with("/slow/") },
    })
}

async fn refuse(mut wire: Wire, reason: &str) -> io::Result<()> {
    let head =
        format!("HTTP/1.1 400 Bad Request\r\nX-Refused: {reason}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    wire.send(head.as_bytes()).await
}

async fn echo(mut wire: Wire, accept: &str) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {accept}\r\n\r\n"
    );
    wire.send(head.as_bytes()).await?;
    loop {
        let mut frame = wire.parse(Frame::parse).await?;
        if frame.kind == websocket::PING {
            frame.kind = websocket::PONG;
        }
        wire.send(&frame.as_server()).await?;
        // Closing first (RFC 6455 §7.1.1) leaves TIME_WAIT on the listening side, where it holds no ephemeral port.
        if frame.kind == websocket::CLOSE {
            return Ok(());
        }
    }
}
