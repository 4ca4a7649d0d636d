//! Requests like Chrome's for the parts of a page: 17 fields, of which the cookie is sent in pieces.

use crate::hpack::Encoder;
use crate::multiplex::Call;
use crate::wire::{Stream, field};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// By this in a path the backend knows which fields to expect.
const FOLDER: &str = "/assets/";
const USER_AGENT: &str =
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";
const COOKIE: &str = "_ga=GA1.1.1846302957.1767225600; _ga_4KQ7ZP2M9X=GS2.1.s1767225600$o7$g1$t1767226142$j41$l0$h0; \
    session=8f3c1d7a94be40c2a6e5f0b19d27c84e5a1b6f3d02c97e48; csrf=Zk3pQ9vLx2TnW7cRb5HyD0mUa8sJe4Gf; \
    consent=necessary%2Cstatistics; theme=dark";
const IMAGES: &str = "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8";
/// What is fetched, in turn: `accept`, `sec-fetch-mode`, `sec-fetch-dest` and `priority`.
const RESOURCES: [[&str; 4]; 4] = [
    ["text/css,*/*;q=0.1", "no-cors", "style", "u=0"],
    ["*/*", "no-cors", "script", "u=1"],
    [IMAGES, "no-cors", "image", "i"],
    ["application/json", "cors", "empty", "u=1, i"],
];

const PREFACE_LENGTH: usize = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;
/// END_STREAM, END_HEADERS and PRIORITY.
const FLAGS: u8 = 0x25;
/// It depends on no stream, so that a proxy that keeps a tree of them has no more to do than one that does not.
const PRIORITY: [u8; 5] = [0, 0, 0, 0, 219];

fn fields(resource: usize) -> [(&'static str, &'static str); 13] {
    let [accept, mode, destination, priority] = RESOURCES[resource];
    [
        ("sec-ch-ua-platform", "\"Windows\""),
        ("user-agent", USER_AGENT),
        ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140""#),
        ("sec-ch-ua-mobile", "?0"),
        ("accept", accept),
        ("sec-fetch-site", "same-origin"),
        ("sec-fetch-mode", mode),
        ("sec-fetch-dest", destination),
        ("referer", "https://app.bench.test/catalogue/shoes?sort=price&page=2"),
        ("accept-encoding", "gzip, deflate, br, zstd"),
        ("accept-language", "en-US,en;q=0.9"),
        ("cookie", COOKIE),
        ("priority", priority),
    ]
}

fn target(path: &str, length: u64, request: usize) -> String {
    let hash = (request as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    format!("{path}{FOLDER}{}/chunk-{hash:016x}/{length}?v={request}", request % RESOURCES.len())
}

/// The same request over HTTP/1.1.
pub fn head(host: &str, path: &str, length: u64, request: usize) -> String {
    let lines = fields(request % RESOURCES.len()).map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    format!("GET {} HTTP/1.1\r\nHost: {host}\r\nConnection: keep-alive\r\n{lines}\r\n", target(path, length, request))
}

/// In a browser's request, the first field that did not reach the backend as it was sent.
pub fn altered_field(path: &str, received: &[httparse::Header]) -> Option<&'static str> {
    let resource = path.split_once(FOLDER)?.1.bytes().next()?.wrapping_sub(b'0');
    let mut sent = fields(usize::from(resource) % RESOURCES.len()).into_iter();
    sent.find(|(name, value)| field(received, name) != Some(value.as_bytes())).map(|(name, _)| name)
}

/// Goes under the `h2` crate, which has no choice of encoder, and puts a browser's head in each HEADERS frame.
pub struct Heads<S> {
    stream: S,
    call: Call,
    encoder: Encoder,
    requests: usize,
    preface_left: usize,
    /// The crate's bytes that are not yet a whole frame.
    partial: Vec<u8>,
    unsent: Vec<u8>,
}

impl<S> Heads<S> {
    pub fn new(stream: S, call: Call) -> Self {
        let (encoder, partial, unsent) = Default::default();
        Self { stream, call, encoder, requests: 0, preface_left: PREFACE_LENGTH, partial, unsent }
    }

    fn take(&mut self, bytes: &[u8]) {
        let (preface, frames) = bytes.split_at(self.preface_left.min(bytes.len()));
        self.preface_left -= preface.len();
        self.unsent.extend_from_slice(preface);
        self.partial.extend_from_slice(frames);
        while let [high, middle, low, kind, _, a, b, c, d, ..] = self.partial[..]
            && let end = FRAME_HEAD + u32::from_be_bytes([0, high, middle, low]) as usize
            && end <= self.partial.len()
        {
            match kind {
                HEADERS => self.write_headers([a, b, c, d]),
                _ => self.unsent.extend_from_slice(&self.partial[..end]),
            }
            self.partial.drain(..end);
        }
    }

    fn write_headers(&mut self, stream_id: [u8; 4]) {
        self.requests += 1;
        let resource = self.requests % RESOURCES.len();
        let Call { host, path, length, .. } = &self.call;
        let target = target(path, *length, self.requests);
        let mut payload = Vec::with_capacity(128);
        payload.extend(PRIORITY);
        let pseudo = [(":method", "GET"), (":authority", host), (":scheme", "https"), (":path", &target)];
        for (name, value) in pseudo.into_iter().chain(fields(resource)) {
            match name {
                "cookie" => value.split(';').for_each(|piece| self.encoder.field(&mut payload, name, piece.trim())),
                _ => self.encoder.field(&mut payload, name, value),
            }
        }
        self.unsent.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.unsent.extend([HEADERS, FLAGS].into_iter().chain(stream_id).chain(payload));
    }
}

impl<S: Stream> AsyncRead for Heads<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: Stream> AsyncWrite for Heads<S> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.take(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { stream, unsent, .. } = self.get_mut();
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(unsent.drain(..count)),
            }
        }
        Pin::new(stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
