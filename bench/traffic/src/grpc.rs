//! A unary gRPC call whose reply is the same message as its request, and the app that answers it over h2c.

use crate::backend::Settings;
use crate::body;
use crate::wire::{Stream, ensure};
use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, header};
use std::io::{self, Error};

pub const CONTENT_TYPE: &str = "application/grpc";
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// The flag for compression, and the length.
const PREFIX: usize = 5;
const WINDOW: u32 = 1 << 20;

pub fn message(length: u64) -> Bytes {
    let payload = body::piece(0, length);
    let mut message = Vec::with_capacity(PREFIX + payload.len());
    message.put_u8(0);
    message.put_u32(payload.len() as u32);
    message.put_slice(payload);
    message.into()
}

/// Reads a body that must be one such message, and returns the length of its payload.
pub async fn receive_message(data: &mut RecvStream) -> io::Result<u64> {
    let mut whole = Vec::new();
    while let Some(bytes) = data.data().await {
        let bytes = bytes.map_err(Error::other)?;
        data.flow_control().release_capacity(bytes.len()).map_err(Error::other)?;
        whole.extend_from_slice(&bytes);
    }
    let [0, a, b, c, d, ref payload @ ..] = whole[..] else { return Err(Error::other("a body is no gRPC message")) };
    ensure(u32::from_be_bytes([a, b, c, d]) as usize == payload.len(), "a gRPC message has the wrong length")?;
    body::check(0, payload).map(|()| payload.len() as u64)
}

pub async fn serve(stream: impl Stream, settings: Settings) -> io::Result<()> {
    let mut builder = Builder::new();
    builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
    let mut connection = builder.handshake(stream).await.map_err(Error::other)?;
    while let Some(accepted) = connection.accept().await {
        let (request, responder) = accepted.map_err(Error::other)?;
        // A failure resets the stream, which the load generator sees and counts.
        tokio::spawn(answer(request, responder, settings));
    }
    Ok(())
}

async fn answer(
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    settings: Settings,
) -> io::Result<()> {
    let mut response = Response::new(());
    let length = match receive_call(request, settings).await {
        Ok(length) => length,
        Err(error) => {
            *response.status_mut() = StatusCode::BAD_REQUEST;
            response.headers_mut().insert("x-refused", error.to_string().parse().map_err(Error::other)?);
            return responder.send_response(response, true).map(drop).map_err(Error::other);
        }
    };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    let mut data = responder.send_response(response, false).map_err(Error::other)?;
    data.send_data(message(length), false).map_err(Error::other)?;
    data.send_trailers(HeaderMap::from_iter([(STATUS, HeaderValue::from_static("0"))])).map_err(Error::other)
}

async fn receive_call(request: Request<RecvStream>, settings: Settings) -> io::Result<u64> {
    let (head, mut data) = request.into_parts();
    let field = |name: &str| head.headers.get(name).map(HeaderValue::as_bytes);
    if let Some(reason) = settings.objection(field) {
        return Err(Error::other(reason));
    }
    ensure(field("content-type") == Some(CONTENT_TYPE.as_bytes()), "the backend takes only gRPC over HTTP/2")?;
    ensure(field("te") == Some(b"trailers"), "the backend got no te")?;
    receive_message(&mut data).await
}
