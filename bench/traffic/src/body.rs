//! Bodies of any length whose every byte is known, so that the receiver can check them as they stream.

use crate::wire::{Wire, ensure, field};
use std::io::{self, Write};
use std::sync::LazyLock;

/// A prime, so that a lost or repeated buffer never lines up with the pattern.
const PERIOD: usize = 65_521;
const LONGEST_PIECE: usize = 1 << 20;
const CHUNK: usize = 64 * 1024;
/// A body up to this size shares a write with its head.
const SHORT: u64 = 16 * 1024;

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let byte_at = |at: usize| {
        let place = (at % PERIOD) as u32;
        (place.wrapping_mul(place + 1).wrapping_mul(0x9e37_79b1) >> 24) as u8
    };
    (0..PERIOD + LONGEST_PIECE).map(byte_at).collect()
});

#[derive(Clone, Copy)]
pub enum Framing {
    Sized(u64),
    Chunked,
}

impl Framing {
    pub fn of(fields: &[httparse::Header]) -> io::Result<Self> {
        if field(fields, "transfer-encoding").is_some() {
            return Ok(Self::Chunked);
        }
        let length = String::from_utf8_lossy(field(fields, "content-length").unwrap_or(b"0"));
        length.parse().map(Self::Sized).map_err(io::Error::other)
    }
}

/// The body's bytes from `offset` on: `length` of them, or as many as one piece holds.
pub fn piece(offset: u64, length: u64) -> &'static [u8] {
    &PATTERN[(offset % PERIOD as u64) as usize..][..length.min(LONGEST_PIECE as u64) as usize]
}

/// Checks bytes that came at `offset` in a body.
pub fn check(offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut pieces = bytes.chunks(LONGEST_PIECE).zip((offset..).step_by(LONGEST_PIECE));
    ensure(pieces.all(|(bytes, at)| bytes == piece(at, bytes.len() as u64)), "a body has a wrong byte")
}

/// Ends `head` with the framing field, then sends it and the body.
pub async fn send(wire: &mut Wire, head: &[u8], length: u64, chunked: bool) -> io::Result<()> {
    let mut out = Vec::with_capacity(512);
    out.extend_from_slice(head);
    if chunked {
        out.extend_from_slice(b"Transfer-Encoding: chunked\r\n\r\n");
        return send_chunks(wire, out, length).await;
    }
    write!(out, "Content-Length: {length}\r\n\r\n")?;
    let mut sent = length.min(SHORT);
    out.extend_from_slice(piece(0, sent));
    wire.send(&out).await?;
    while sent < length {
        let bytes = piece(sent, length - sent);
        wire.send(bytes).await?;
        sent += bytes.len() as u64;
    }
    Ok(())
}

async fn send_chunks(wire: &mut Wire, mut out: Vec<u8>, length: u64) -> io::Result<()> {
    for offset in (0..length).step_by(CHUNK) {
        let bytes = piece(offset, (length - offset).min(CHUNK as u64));
        write!(out, "{:x}\r\n", bytes.len())?;
        out.extend_from_slice(bytes);
        out.extend_from_slice(b"\r\n");
        wire.send(&out).await?;
        out.clear();
    }
    out.extend_from_slice(b"0\r\n\r\n");
    wire.send(&out).await
}

/// Reads and checks a body, and returns its length.
pub async fn receive(wire: &mut Wire, framing: Framing) -> io::Result<u64> {
    if let Framing::Sized(length) = framing {
        return receive_span(wire, 0, length).await.map(|()| length);
    }
    let mut received = 0;
    loop {
        let size = wire.parse(parse_chunk_size).await?;
        receive_span(wire, received, size).await?;
        wire.require(b"\r\n", "a chunk does not end where it should").await?;
        if size == 0 {
            return Ok(received);
        }
        received += size;
    }
}

fn parse_chunk_size(bytes: &[u8]) -> io::Result<Option<(usize, u64)>> {
    match httparse::parse_chunk_size(bytes) {
        Ok(httparse::Status::Complete(parsed)) => Ok(Some(parsed)),
        Ok(httparse::Status::Partial) => Ok(None),
        Err(_) => Err(io::Error::other("a chunk's size is malformed")),
    }
}

async fn receive_span(wire: &mut Wire, mut offset: u64, length: u64) -> io::Result<()> {
    wire.expect(length);
    let end = offset + length;
    while offset < end {
        if wire.unread().is_empty() {
            wire.fill().await?;
        }
        let expected = piece(offset, (end - offset).min(wire.unread().len() as u64));
        ensure(wire.unread().starts_with(expected), "a body has a wrong byte")?;
        wire.consume(expected.len());
        offset += expected.len() as u64;
    }
    Ok(())
}
