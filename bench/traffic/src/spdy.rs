//! GETs over one SPDY/3.1 connection: one task writes it, and another reads it.

use crate::body;
use crate::multiplex::{CONNECTION_WINDOW, Call, STREAM_WINDOW};
use crate::spdy_frames::{self as frames, Deflater, Frame, Inflater};
use crate::wire::{Stream, Wire, ensure};
use std::collections::HashMap;
use std::io::{self, Error};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

/// A session's window before any WINDOW_UPDATE.
const FIRST_WINDOW: u32 = 64 * 1024;

type Outcome = oneshot::Sender<io::Result<()>>;
/// The open streams by id. Absent once the connection has ended.
type Streams = Arc<Mutex<Option<HashMap<u32, Reply>>>>;

enum Order {
    Request(Outcome),
    Send(Vec<u8>),
}

struct Reply {
    outcome: Outcome,
    has_head: bool,
    received: u64,
}

#[derive(Clone)]
pub struct Session {
    orders: mpsc::UnboundedSender<Order>,
}

impl Session {
    pub fn open(stream: impl Stream + 'static, call: &Call, dictionary: &[u8]) -> io::Result<Self> {
        let (input, output) = tokio::io::split(stream);
        let (orders, queue) = mpsc::unbounded_channel();
        let streams = Arc::new(Mutex::new(Some(HashMap::new())));
        let block = frames::header_block(&[
            (":method", "GET"),
            (":path", &call.target()),
            (":version", "HTTP/1.1"),
            (":host", &call.host),
            (":scheme", "https"),
            ("user-agent", "router2g-bench"),
        ]);
        tokio::spawn(write(output, queue, streams.clone(), Deflater::new(dictionary)?, block));
        let inflater = Inflater::new(dictionary);
        let reader = Reader { streams, orders: orders.downgrade(), inflater, call: call.clone(), owed: 0 };
        tokio::spawn(reader.run(Wire::new(tokio::io::join(input, tokio::io::sink()))));
        Ok(Self { orders })
    }

    pub async fn get(self) -> io::Result<()> {
        let (outcome, awaited) = oneshot::channel();
        // An order that is refused is dropped, which ends the wait.
        let _ = self.orders.send(Order::Request(outcome));
        awaited.await.unwrap_or_else(|_| Err(Error::other("the connection closed early")))
    }
}

async fn write(
    mut output: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Order>,
    streams: Streams,
    mut deflater: Deflater,
    block: Vec<u8>,
) -> io::Result<()> {
    let mut out =
        [frames::initial_window(STREAM_WINDOW), frames::session_window_update(CONNECTION_WINDOW - FIRST_WINDOW)]
            .concat();
    let (mut orders, mut id) = (Vec::new(), 1);
    while queue.recv_many(&mut orders, usize::MAX).await > 0 {
        for order in orders.drain(..) {
            match (order, &mut *streams.lock().unwrap()) {
                (_, None) => return Ok(()),
                (Order::Send(frame), _) => out.extend(frame),
                (Order::Request(outcome), Some(streams)) => {
                    streams.insert(id, Reply { outcome, has_head: false, received: 0 });
                    out.extend(frames::syn_stream(id, &deflater.deflate(&block)?));
                    id += 2;
                }
            }
        }
        output.write_all(&out).await?;
        output.flush().await?;
        out.clear();
    }
    output.shutdown().await
}

struct Reader {
    streams: Streams,
    /// Weak, so that the connection closes when its clients let go of it.
    orders: mpsc::WeakUnboundedSender<Order>,
    inflater: Inflater,
    call: Call,
    /// Bytes read since the last WINDOW_UPDATE.
    owed: u32,
}

impl Reader {
    /// Any fault ends the connection, and fails every stream on it.
    async fn run(mut self, mut wire: Wire) {
        wire.expect(STREAM_WINDOW.into());
        let error = loop {
            if let Err(error) = wire.parse(Frame::parse).await.and_then(|frame| self.take(frame)) {
                break error;
            }
        };
        for (_, reply) in self.streams.lock().unwrap().take().unwrap_or_default() {
            let _ = reply.outcome.send(Err(Error::other(error.to_string())));
        }
    }

    fn take(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Reply { id, fin, block } => {
                let block = self.inflater.inflate(&block)?;
                let fields = frames::parse_fields(&block).ok_or_else(|| Error::other("a malformed header block"))?;
                let field = |name: &str| fields.iter().find(|field| field.0 == name.as_bytes()).map(|field| field.1);
                let code = field(":status").and_then(|status| status.split(|&byte| byte == b' ').next());
                Call::check_head(self.call.proxied, code.unwrap_or_default(), field)?;
                self.advance(id, fin, |reply| {
                    ensure(!std::mem::replace(&mut reply.has_head, true), "a stream has two replies")
                })
            }
            Frame::Data { id, fin, bytes } => {
                self.owed += bytes.len() as u32;
                if self.owed >= CONNECTION_WINDOW / 2 {
                    let owed = std::mem::take(&mut self.owed);
                    self.send(frames::session_window_update(owed));
                }
                self.advance(id, fin, |reply| {
                    ensure(reply.has_head, "a body comes before its head")?;
                    body::check(reply.received, &bytes)?;
                    reply.received += bytes.len() as u64;
                    Ok(())
                })
            }
            Frame::Ping { whole } => {
                self.send(whole);
                Ok(())
            }
            Frame::Advice => Ok(()),
        }
    }

    fn advance(&self, id: u32, fin: bool, step: impl FnOnce(&mut Reply) -> io::Result<()>) -> io::Result<()> {
        let mut streams = self.streams.lock().unwrap();
        let streams = streams.get_or_insert_default();
        step(streams.get_mut(&id).ok_or_else(|| Error::other("a frame is for no open stream"))?)?;
        if fin && let Some(reply) = streams.remove(&id) {
            let _ = reply.outcome.send(ensure(reply.received == self.call.length, "a body has the wrong length"));
        }
        Ok(())
    }

    fn send(&self, frame: Vec<u8>) {
        if let Some(orders) = self.orders.upgrade() {
            let _ = orders.send(Order::Send(frame));
        }
    }
}
