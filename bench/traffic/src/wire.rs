//! A connection, plain or TLS, with a read buffer.

use std::io::{self, ErrorKind};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Small, because thousands of idle tunnels each own one. It doubles whenever it is full.
const FIRST_CAPACITY: usize = 2048;
const BULK_CAPACITY: usize = 256 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Wire {
    stream: Box<dyn Stream>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

pub fn ensure(holds: bool, otherwise: &'static str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

pub fn field<'a>(fields: &[httparse::Header<'a>], name: &str) -> Option<&'a [u8]> {
    fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).map(|field| field.value)
}

impl Wire {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self::from_boxed(Box::new(stream))
    }

    pub fn from_boxed(stream: Box<dyn Stream>) -> Self {
        Self { stream, buffer: vec![0; FIRST_CAPACITY], start: 0, end: 0 }
    }

    /// For a protocol that does its own buffering, and must see the unread bytes first.
    pub fn into_stream(self) -> impl Stream {
        let unread = io::Cursor::new(self.unread().to_vec());
        let (input, output) = tokio::io::split(self.stream);
        tokio::io::join(unread.chain(input), output)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Makes room for large reads when a long body is coming.
    pub fn expect(&mut self, bytes: u64) {
        if bytes > self.buffer.len() as u64 {
            self.buffer.resize(BULK_CAPACITY, 0);
        }
    }

    /// Reads at least one more byte.
    pub async fn fill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            ensure(self.end < BULK_CAPACITY, "a head, line or frame is too long")?;
            self.buffer.resize(self.end * 2, 0);
        }
        match self.stream.read(&mut self.buffer[self.end..]).await? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed early")),
            count => {
                self.end += count;
                Ok(())
            }
        }
    }

    /// Reads until `parse` gives the number of bytes that it used, and its result.
    pub async fn parse<T>(&mut self, parse: impl Fn(&[u8]) -> io::Result<Option<(usize, T)>>) -> io::Result<T> {
        loop {
            if !self.unread().is_empty()
                && let Some((used, result)) = parse(self.unread())?
            {
                self.consume(used);
                return Ok(result);
            }
            self.fill().await?;
        }
    }

    /// Reads exactly these bytes.
    pub async fn require(&mut self, bytes: &[u8], otherwise: &'static str) -> io::Result<()> {
        while self.unread().len() < bytes.len() {
            self.fill().await?;
        }
        ensure(self.unread().starts_with(bytes), otherwise)?;
        self.consume(bytes.len());
        Ok(())
    }

    /// Waits for the peer to close, with nothing more said.
    pub async fn require_end(&mut self) -> io::Result<()> {
        ensure(self.unread().is_empty(), "stray bytes before the end")?;
        match self.fill().await {
            Ok(()) => Err(io::Error::other("stray bytes before the end")),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }
}
