//! A long link: every byte arrives half a round trip late. It has no limit of bandwidth, no loss and no slow start,
//! so only the windows of the protocol above it hold a sender back.

use crate::wire::Stream;
use std::{io, time::Duration};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{self, Instant};
use tokio::{net::TcpStream, sync::mpsc};

const PIECE: usize = 256 * 1024;

pub fn lengthen(socket: TcpStream, round_trip: Duration) -> impl Stream {
    let (near, far) = tokio::io::duplex(PIECE);
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(far), socket.into_split());
    relay(from_client, to_server, round_trip / 2);
    relay(from_server, to_client, round_trip / 2);
    near
}

fn relay(
    mut input: impl AsyncRead + Unpin + Send + 'static,
    mut output: impl AsyncWrite + Unpin + Send + 'static,
    delay: Duration,
) {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; PIECE];
        while let Ok(count @ 1..) = input.read(&mut buffer).await
            && sender.send((Instant::now() + delay, buffer[..count].to_vec())).is_ok()
        {}
    });
    tokio::spawn(async move {
        while let Some((due, bytes)) = in_flight.recv().await {
            time::sleep_until(due).await;
            output.write_all(&bytes).await?;
        }
        output.shutdown().await as io::Result<()>
    });
}
