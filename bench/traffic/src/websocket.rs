//! As much of RFC 6455 as the workloads use: unfragmented frames of up to 125 bytes.

use crate::wire::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use std::io;

pub const LONGEST_PAYLOAD: u64 = 125;
/// A frame's first byte: FIN and the opcode.
pub const BINARY: u8 = 0x82;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;
pub const PONG: u8 = 0x8a;

const MASKED: u8 = 0x80;
const MASK: [u8; 4] = [0x5a, 0x13, 0xc7, 0x9e];

pub struct Frame {
    pub kind: u8,
    pub payload: Vec<u8>,
}

pub fn accept_value(key: &[u8]) -> String {
    STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat()))
}

fn toggle_mask(payload: &[u8], mask: &[u8]) -> Vec<u8> {
    payload.iter().enumerate().map(|(at, byte)| byte ^ mask[at % 4]).collect()
}

impl Frame {
    pub fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Self)>> {
        let &[kind, second, ..] = bytes else { return Ok(None) };
        let length = second & !MASKED;
        ensure(u64::from(length) <= LONGEST_PAYLOAD, "a frame is longer than any that was sent")?;
        let masked = second & MASKED != 0;
        let start = if masked { 6 } else { 2 };
        let end = start + usize::from(length);
        let Some(payload) = bytes.get(start..end) else { return Ok(None) };
        let payload = if masked { toggle_mask(payload, &bytes[2..6]) } else { payload.to_vec() };
        Ok(Some((end, Self { kind, payload })))
    }

    pub fn as_client(&self) -> Vec<u8> {
        [&[self.kind, MASKED | self.payload.len() as u8][..], &MASK, &toggle_mask(&self.payload, &MASK)].concat()
    }

    pub fn as_server(&self) -> Vec<u8> {
        [&[self.kind, self.payload.len() as u8][..], &self.payload].concat()
    }
}
