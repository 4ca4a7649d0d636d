//! Requests over one HTTP/2 connection.

use crate::multiplex::{CONNECTION_WINDOW, Call, Kind, STREAM_WINDOW};
use crate::wire::{Stream, ensure};
use crate::{body, browser, grpc};
use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Ping, RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use std::io::{self, Error};
use std::sync::Arc;
use tokio::{sync::Mutex, task::JoinSet};

/// The protocol's own first window, which is all that a stalled stream is given.
const STALLED_WINDOW: u32 = 65_535;
const BROWSER_TABLE: u32 = 65_536;
/// With its head, such a DATA frame fills one TLS record.
const UPLOAD_FRAME: u64 = 16_384 - 9;

#[derive(Clone)]
pub struct Session {
    sender: SendRequest<Bytes>,
    shared: Arc<Shared>,
}

struct Shared {
    call: Call,
    uri: Uri,
    stalled: Mutex<Vec<RecvStream>>,
}

impl Session {
    /// Returns once the server's settings are known.
    pub async fn open(stream: impl Stream + 'static, call: &Call) -> io::Result<Self> {
        let mut builder = Builder::new();
        builder.enable_push(false).initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let sender = match call.kind {
            Kind::Browse => {
                shake_hands(builder.header_table_size(BROWSER_TABLE), browser::Heads::new(stream, call.clone())).await
            }
            Kind::Stall(_) => shake_hands(builder.initial_window_size(STALLED_WINDOW), stream).await,
            _ => shake_hands(&builder, stream).await,
        };
        let target = if matches!(call.kind, Kind::Grpc) { call.path.clone() } else { call.target() };
        let uri = format!("https://{}{target}", call.host).parse().map_err(Error::other)?;
        let shared = Arc::new(Shared { call: call.clone(), uri, stalled: Mutex::default() });
        Ok(Self { sender: sender.map_err(Error::other)?, shared })
    }

    pub async fn operate(mut self) -> io::Result<()> {
        let Call { kind, length, .. } = self.shared.call;
        match kind {
            Kind::Get | Kind::Browse => {
                let (response, _) = self.send(Method::GET, HeaderMap::new()).await?;
                receive_body(self.receive_head(response).await?.1, 0, length).await
            }
            Kind::Post => self.upload(length).await,
            Kind::Grpc => self.call_unary(length).await,
            Kind::Stall(streams) => self.stall_or_resume(streams, length).await,
        }
    }

    async fn upload(&mut self, length: u64) -> io::Result<()> {
        let fields = HeaderMap::from_iter([(header::CONTENT_LENGTH, length.into())]);
        let (response, mut data) = self.send(Method::POST, fields).await?;
        for offset in (0..length.max(1)).step_by(UPLOAD_FRAME as usize) {
            let piece = body::piece(offset, UPLOAD_FRAME.min(length - offset));
            data.send_data(Bytes::from_static(piece), offset + UPLOAD_FRAME >= length).map_err(Error::other)?;
        }
        receive_body(self.receive_head(response).await?.1, 0, 0).await
    }

    async fn call_unary(&mut self, length: u64) -> io::Result<()> {
        let fields = HeaderMap::from_iter([
            (header::CONTENT_TYPE, HeaderValue::from_static(grpc::CONTENT_TYPE)),
            (header::TE, HeaderValue::from_static("trailers")),
        ]);
        let (response, mut request) = self.send(Method::POST, fields).await?;
        request.send_data(grpc::message(length), true).map_err(Error::other)?;
        let (fields, mut data) = self.receive_head(response).await?;
        let is_grpc = fields.get(header::CONTENT_TYPE).is_some_and(|value| value == grpc::CONTENT_TYPE);
        ensure(is_grpc, "a response is not gRPC")?;
        ensure(grpc::receive_message(&mut data).await? == length, "a gRPC message has the wrong length")?;
        let trailers = data.trailers().await.map_err(Error::other)?.unwrap_or_default();
        ensure(trailers.get(grpc::STATUS).is_some_and(|status| status == "0"), "the trailers have no grpc-status of 0")
    }

    /// One operation ends when every stream has used up its window. The next opens the windows, and reads the rest.
    async fn stall_or_resume(&mut self, streams: usize, length: u64) -> io::Result<()> {
        let shared = self.shared.clone();
        let mut stalled = shared.stalled.lock().await;
        if !stalled.is_empty() {
            let mut readers = JoinSet::new();
            for mut data in stalled.drain(..) {
                data.flow_control().release_capacity(STALLED_WINDOW as usize).map_err(Error::other)?;
                readers.spawn(receive_body(data, STALLED_WINDOW.into(), length));
            }
            return readers.join_all().await.into_iter().collect();
        }
        ensure(self.sender.current_max_send_streams() >= streams, "the proxy allows too few streams at once")?;
        let mut responses = Vec::new();
        for _ in 0..streams {
            responses.push(self.send(Method::GET, HeaderMap::new()).await?.0);
        }
        for response in responses {
            let (_, mut data) = self.receive_head(response).await?;
            let mut received = 0;
            while received < STALLED_WINDOW.into() {
                let bytes = data.data().await.ok_or_else(|| Error::other("a body ended before it could stall"))?;
                let bytes = bytes.map_err(Error::other)?;
                body::check(received, &bytes)?;
                received += bytes.len() as u64;
            }
            stalled.push(data);
        }
        Ok(())
    }

    async fn send(&mut self, method: Method, mut fields: HeaderMap) -> io::Result<(ResponseFuture, SendStream<Bytes>)> {
        let has_no_body = method == Method::GET;
        fields.insert(header::USER_AGENT, HeaderValue::from_static("router2g-bench"));
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, self.shared.uri.clone(), fields);
        std::future::poll_fn(|context| self.sender.poll_ready(context)).await.map_err(Error::other)?;
        self.sender.send_request(request, has_no_body).map_err(Error::other)
    }

    async fn receive_head(&self, response: ResponseFuture) -> io::Result<(HeaderMap, RecvStream)> {
        let (head, data) = response.await.map_err(Error::other)?.into_parts();
        Call::check_head(self.shared.call.proxied, head.status.as_str().as_bytes(), |name| {
            head.headers.get(name).map(HeaderValue::as_bytes)
        })?;
        Ok((head.headers, data))
    }
}

async fn shake_hands(builder: &Builder, stream: impl Stream + 'static) -> Result<SendRequest<Bytes>, h2::Error> {
    let (sender, mut connection) = builder.handshake(stream).await?;
    let mut pings = connection.ping_pong().expect("it is taken only here");
    // Its failure reaches every stream, and is counted there.
    tokio::spawn(connection);
    pings.ping(Ping::opaque()).await?;
    Ok(sender)
}

/// Reads and checks the rest of a body, of which `received` bytes have been.
async fn receive_body(mut data: RecvStream, mut received: u64, length: u64) -> io::Result<()> {
    while let Some(bytes) = data.data().await {
        let bytes = bytes.map_err(Error::other)?;
        body::check(received, &bytes)?;
        received += bytes.len() as u64;
        data.flow_control().release_capacity(bytes.len()).map_err(Error::other)?;
    }
    ensure(received == length, "a body has the wrong length")?;
    ensure(data.trailers().await.map_err(Error::other)?.is_none(), "a response has trailers that the app did not send")
}
