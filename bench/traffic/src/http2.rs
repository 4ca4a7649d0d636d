//! GETs over one HTTP/2 connection.

use crate::body;
use crate::multiplex::{Get, WINDOW};
use crate::wire::{Stream, ensure};
use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use http::{HeaderValue, Request, Uri, header};
use std::io::{self, Error};

#[derive(Clone)]
pub struct Session {
    sender: SendRequest<Bytes>,
    uri: Uri,
    length: u64,
    proxied: bool,
}

impl Session {
    pub async fn open(stream: impl Stream + 'static, get: &Get) -> io::Result<Self> {
        let mut builder = Builder::new();
        builder.enable_push(false).initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (sender, connection) = builder.handshake(stream).await.map_err(Error::other)?;
        // Its failure reaches every stream, and is counted there.
        tokio::spawn(connection);
        let uri = format!("https://{}{}", get.host, get.target).parse().map_err(Error::other)?;
        Ok(Self { sender, uri, length: get.length, proxied: get.proxied })
    }

    pub async fn get(self) -> io::Result<()> {
        let request = Request::get(self.uri)
            .header(header::USER_AGENT, HeaderValue::from_static("router2g-bench"))
            .header(header::ACCEPT, HeaderValue::from_static("*/*"))
            .body(())
            .map_err(Error::other)?;
        let mut sender = self.sender.ready().await.map_err(Error::other)?;
        let (response, _) = sender.send_request(request, true).map_err(Error::other)?;
        let (head, mut data) = response.await.map_err(Error::other)?.into_parts();
        Get::check_head(self.proxied, head.status.as_str().as_bytes(), |name| {
            head.headers.get(name).map(HeaderValue::as_bytes)
        })?;
        let mut received = 0;
        while let Some(bytes) = data.data().await {
            let bytes = bytes.map_err(Error::other)?;
            body::check(received, &bytes)?;
            received += bytes.len() as u64;
            data.flow_control().release_capacity(bytes.len()).map_err(Error::other)?;
        }
        ensure(received == self.length, "a body has the wrong length")
    }
}
