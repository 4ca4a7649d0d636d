//! The slow app's wait. Every wait is as long as the next, so one queue and one alarm serve them all.

use crate::alarm::Alarm;
use std::io;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

const LENGTH: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Delay(mpsc::UnboundedSender<(Instant, oneshot::Sender<()>)>);

impl Delay {
    pub fn start() -> io::Result<Self> {
        let (sender, mut queue) = mpsc::unbounded_channel::<(Instant, oneshot::Sender<()>)>();
        let mut alarm = Alarm::new()?;
        tokio::spawn(async move {
            while let Some((due, waiter)) = queue.recv().await {
                if alarm.until(due).await.is_ok() {
                    let _ = waiter.send(());
                }
            }
        });
        Ok(Self(sender))
    }

    pub async fn wait(&self) -> io::Result<()> {
        let (waiter, woken) = oneshot::channel();
        self.0.send((Instant::now() + LENGTH, waiter)).map_err(io::Error::other)?;
        woken.await.map_err(io::Error::other)
    }
}
