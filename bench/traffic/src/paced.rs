//! An open loop: operations fall due at even steps, whatever became of those before. Each goes to the connection that
//! has been free for longest. Its latency runs from when it was due, so a wait for a connection counts.

use crate::alarm::Alarm;
use crate::load::Tally;
use crate::workloads::Client;
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem};
use tokio::sync::mpsc::{self, UnboundedSender};

/// How long past its end a run may go on sending what is overdue.
const GRACE: Duration = Duration::from_millis(250);
const LONGEST_NANOSECONDS: u64 = 3_600_000_000_000;

struct Durations(Histogram<u64>);

impl Durations {
    fn new() -> io::Result<Self> {
        Histogram::new_with_max(LONGEST_NANOSECONDS, 3).map(Self).map_err(io::Error::other)
    }

    fn record(&mut self, duration: Duration) {
        self.0.saturating_record(duration.as_nanos() as u64);
    }

    fn in_microseconds(&self) -> Value {
        let at = |quantile| (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0);
        json!({ "p50": at(0.5), "p99": at(0.99), "p999": at(0.999), "max": at(1.0) })
    }
}

struct Results {
    tally: Tally,
    /// From when an operation was due until its reply was checked.
    latency: Durations,
    /// From when it was due until it began: the part of its latency that was spent here.
    lateness: Durations,
}

/// Returns the tally, and the fields that only a paced run reports.
pub async fn run(clients: &mut Vec<Client>, rate: f64, length: Duration) -> io::Result<(Tally, Value)> {
    let (release, mut free) = mpsc::unbounded_channel();
    for client in clients.drain(..) {
        let _ = release.send(client);
    }
    let results = Results { tally: Tally::default(), latency: Durations::new()?, lateness: Durations::new()? };
    let results = Arc::new(Mutex::new(results));
    let mut alarm = Alarm::new()?;
    let began = Instant::now();
    let due_at = |index: u64| began + Duration::from_secs_f64(index as f64 / rate);
    let count = (rate * length.as_secs_f64()).round() as u64;

    let mut sent = 0;
    while sent < count && alarm.until(due_at(sent)).await? < began + length + GRACE {
        let Some(client) = free.recv().await else { break };
        tokio::spawn(operate(client, due_at(sent), results.clone(), release.clone()));
        sent += 1;
    }
    let gave_up = Instant::now();
    drop(release);
    while let Some(client) = free.recv().await {
        clients.push(client);
    }

    let Results { tally, latency, lateness } = &mut *results.lock().unwrap();
    // Leaving these out would flatter whoever fell behind. Each had waited at least this long.
    (sent..count).for_each(|index| latency.record(gave_up - due_at(index)));
    let (latency, lateness) = (latency.in_microseconds(), lateness.in_microseconds());
    Ok((mem::take(tally), json!({ "unsent": count - sent, "latency": latency, "lateness": lateness })))
}

async fn operate(mut client: Client, due: Instant, results: Arc<Mutex<Results>>, release: UnboundedSender<Client>) {
    let lateness = due.elapsed();
    let outcome = client.operate_in_time().await;
    let latency = due.elapsed();
    let mut results = results.lock().unwrap();
    results.lateness.record(lateness);
    if results.tally.count(outcome, latency) {
        results.latency.record(latency);
    }
    let _ = release.send(client);
}
