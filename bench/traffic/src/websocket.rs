//! As much of RFC 6455 as the workloads use: unfragmented frames of up to 65,535 bytes.

use crate::wire::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use std::io;

pub const LONGEST_PAYLOAD: u64 = 65_535;
/// A frame's first byte: FIN and the opcode.
pub const BINARY: u8 = 0x82;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;
pub const PONG: u8 = 0x8a;

const MASKED: u8 = 0x80;
/// In place of a length: the next two bytes hold it.
const EXTENDED: u8 = 126;
const MASK: [u8; 4] = [0x5a, 0x13, 0xc7, 0x9e];

pub struct Frame {
    pub kind: u8,
    pub payload: Vec<u8>,
}

pub fn accept_value(key: &[u8]) -> String {
    STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat()))
}

fn toggle_mask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

impl Frame {
    pub fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Self)>> {
        let &[kind, second, ref rest @ ..] = bytes else { return Ok(None) };
        ensure(second & !MASKED <= EXTENDED, "a frame is longer than any that was sent")?;
        let (length, rest) = match (second & !MASKED, rest.split_first_chunk()) {
            (EXTENDED, Some((&length, rest))) => (u16::from_be_bytes(length).into(), rest),
            (EXTENDED, None) => return Ok(None),
            (length, _) => (usize::from(length), rest),
        };
        let (mask, rest) = match (second & MASKED != 0, rest.split_first_chunk()) {
            (true, Some((&mask, rest))) => (Some(mask), rest),
            (true, None) => return Ok(None),
            (false, _) => (None, rest),
        };
        let Some(mut payload) = rest.get(..length).map(<[u8]>::to_vec) else { return Ok(None) };
        if let Some(mask) = mask {
            toggle_mask(&mut payload, mask);
        }
        Ok(Some((bytes.len() - rest.len() + length, Self { kind, payload })))
    }

    pub fn as_client(&self) -> Vec<u8> {
        let mut bytes = self.head(MASKED);
        bytes.extend(MASK);
        let start = bytes.len();
        bytes.extend(&self.payload);
        toggle_mask(&mut bytes[start..], MASK);
        bytes
    }

    pub fn as_server(&self) -> Vec<u8> {
        let mut bytes = self.head(0);
        bytes.extend(&self.payload);
        bytes
    }

    /// With room for the rest of the frame.
    fn head(&self, mask_bit: u8) -> Vec<u8> {
        let length = self.payload.len();
        let mut bytes = Vec::with_capacity(8 + length);
        bytes.extend([self.kind, mask_bit | length.min(EXTENDED.into()) as u8]);
        if length >= EXTENDED.into() {
            bytes.extend((length as u16).to_be_bytes());
        }
        bytes
    }
}
