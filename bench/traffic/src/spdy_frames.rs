//! As much of SPDY/3.1's framing and header compression as a GET needs.

use crate::wire::ensure;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};
use std::io::{self, Error};

/// The first two bytes of a control frame: the control bit, and version 3.
const CONTROL: u32 = 0x8003;
const SYN_STREAM: u32 = 1;
const SYN_REPLY: u32 = 2;
const RST_STREAM: u32 = 3;
const SETTINGS: u32 = 4;
const PING: u32 = 6;
const GOAWAY: u32 = 7;
const WINDOW_UPDATE: u32 = 9;
const FIN: u32 = 1;
const INITIAL_WINDOW_SIZE: u32 = 7;
const LONGEST_BLOCK: usize = 2048;

pub enum Frame {
    Reply {
        id: u32,
        fin: bool,
        block: Vec<u8>,
    },
    Data {
        id: u32,
        fin: bool,
        bytes: Vec<u8>,
    },
    Ping {
        whole: Vec<u8>,
    },
    /// Settings and windows, which a few streams with no body never reach.
    Advice,
}

fn split_word(bytes: &[u8]) -> Option<(u32, &[u8])> {
    bytes.split_first_chunk().map(|(word, rest)| (u32::from_be_bytes(*word), rest))
}

impl Frame {
    pub fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Self)>> {
        let Some((first, rest)) = split_word(bytes) else { return Ok(None) };
        let Some((second, rest)) = split_word(rest) else { return Ok(None) };
        let Some(payload) = rest.get(..(second & 0xff_ffff) as usize) else { return Ok(None) };
        let (used, fin) = (8 + payload.len(), (second >> 24) & FIN != 0);
        if first >> 31 == 0 {
            return Ok(Some((used, Self::Data { id: first, fin, bytes: payload.into() })));
        }
        ensure(first >> 16 == CONTROL, "a frame is not of SPDY's version 3")?;
        let (id, rest) = split_word(payload).ok_or_else(|| Error::other("a control frame is too short"))?;
        let status = || split_word(rest).unwrap_or_default().0;
        let frame = match first & 0xffff {
            SYN_REPLY => Self::Reply { id, fin, block: rest.into() },
            PING => Self::Ping { whole: bytes[..used].into() },
            SETTINGS | WINDOW_UPDATE => Self::Advice,
            RST_STREAM => return Err(Error::other(format!("RST_STREAM with status {}", status()))),
            GOAWAY => return Err(Error::other(format!("GOAWAY with status {}", status()))),
            kind => return Err(Error::other(format!("an unexpected frame of type {kind}"))),
        };
        Ok(Some((used, frame)))
    }
}

fn control(kind: u32, flags: u32, words: &[u32], tail: &[u8]) -> Vec<u8> {
    let head = [CONTROL << 16 | kind, flags << 24 | (4 * words.len() + tail.len()) as u32];
    head.iter().chain(words).flat_map(|word| word.to_be_bytes()).chain(tail.iter().copied()).collect()
}

pub fn syn_stream(id: u32, deflated_block: &[u8]) -> Vec<u8> {
    let priority_and_slot = [0, 0];
    control(SYN_STREAM, FIN, &[id, 0], &[&priority_and_slot, deflated_block].concat())
}

pub fn initial_window(bytes: u32) -> Vec<u8> {
    control(SETTINGS, 0, &[1, INITIAL_WINDOW_SIZE, bytes], &[])
}

pub fn session_window_update(bytes: u32) -> Vec<u8> {
    control(WINDOW_UPDATE, 0, &[0, bytes], &[])
}

pub fn header_block(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::from((fields.len() as u32).to_be_bytes());
    for text in fields.iter().flat_map(|(name, value)| [name, value]) {
        block.extend((text.len() as u32).to_be_bytes());
        block.extend(text.as_bytes());
    }
    block
}

pub fn parse_fields(block: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let (count, mut rest) = split_word(block)?;
    let mut next_text = || {
        let (length, after) = split_word(rest)?;
        let text;
        (text, rest) = after.split_at_checked(length as usize)?;
        Some(text)
    };
    let fields = (0..count).map(|_| Some((next_text()?, next_text()?))).collect();
    if rest.is_empty() { fields } else { None }
}

/// All the header blocks that one side sends are one zlib stream.
pub struct Deflater(Compress);

impl Deflater {
    pub fn new(dictionary: &[u8]) -> io::Result<Self> {
        let mut zlib = Compress::new(Compression::default(), true);
        zlib.set_dictionary(dictionary)?;
        Ok(Self(zlib))
    }

    pub fn deflate(&mut self, block: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(2 * block.len());
        self.0.compress_vec(block, &mut out, FlushCompress::Sync)?;
        Ok(out)
    }
}

pub struct Inflater {
    zlib: Decompress,
    dictionary: Vec<u8>,
}

impl Inflater {
    pub fn new(dictionary: &[u8]) -> Self {
        Self { zlib: Decompress::new(true), dictionary: dictionary.into() }
    }

    pub fn inflate(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(LONGEST_BLOCK);
        if let Err(error) = self.zlib.decompress_vec(bytes, &mut out, FlushDecompress::Sync) {
            error.needs_dictionary().ok_or(error)?;
            self.zlib.set_dictionary(&self.dictionary)?;
            // The stream's header is two bytes and the dictionary's checksum.
            self.zlib.decompress_vec(bytes.get(6..).unwrap_or_default(), &mut out, FlushDecompress::Sync)?;
        }
        ensure(out.len() < LONGEST_BLOCK, "a header block is too long")?;
        Ok(out)
    }
}
