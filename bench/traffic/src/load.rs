//! Runs a plan in bursts. Between bursts the connections stay open and nothing is in flight, so the CPU time that
//! the harness reads there belongs to exactly the operations that were counted.
//!
//! A command is a number of seconds to run for, or `once` for one operation on each connection or stream.

use crate::workloads::{Client, Plan};
use serde_json::json;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::{runtime::Runtime, sync::Semaphore, task::JoinSet, time};

/// How many connections are at work under `once`: thousands at a time would overflow listen queues.
const ONCE_AT_A_TIME: usize = 64;
/// Keeps a dead proxy from being dialled in a tight loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Tally {
    operations: u64,
    errors: BTreeMap<String, u64>,
    worst: Duration,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.operations += other.operations;
        self.worst = self.worst.max(other.worst);
        for (cause, count) in other.errors {
            *self.errors.entry(cause).or_default() += count;
        }
    }
}

pub fn obey(runtime: &Runtime, plan: Plan) -> io::Result<()> {
    let plan = Arc::new(plan);
    let mut clients: Vec<_> = (0..plan.connections).flat_map(|index| Client::of_connection(&plan, index)).collect();
    for command in io::stdin().lines() {
        let (length, at_a_time) = match command?.as_str() {
            "once" => (Duration::ZERO, ONCE_AT_A_TIME),
            seconds => (parse_seconds(seconds)?, clients.len()),
        };
        let began = Instant::now();
        let Tally { operations, errors, worst } =
            runtime.block_on(burst(&plan, &mut clients, began + length, at_a_time));
        let (seconds, worst_ms) = (began.elapsed().as_secs_f64(), worst.as_secs_f64() * 1000.0);
        println!("{}", json!({ "operations": operations, "errors": errors, "seconds": seconds, "worstMs": worst_ms }));
    }
    Ok(())
}

fn parse_seconds(text: &str) -> io::Result<Duration> {
    Duration::try_from_secs_f64(text.parse().map_err(io::Error::other)?).map_err(io::Error::other)
}

async fn burst(plan: &Arc<Plan>, clients: &mut Vec<Client>, until: Instant, at_a_time: usize) -> Tally {
    let turns = Arc::new(Semaphore::new(at_a_time));
    let mut tasks = JoinSet::new();
    for mut client in clients.drain(..) {
        let (plan, turns) = (plan.clone(), turns.clone());
        tasks.spawn(async move {
            let _turn = turns.acquire().await;
            let tally = repeat(&plan, &mut client, until).await;
            (client, tally)
        });
    }
    let mut total = Tally::default();
    for (client, tally) in tasks.join_all().await {
        clients.push(client);
        total.add(tally);
    }
    total
}

async fn repeat(plan: &Plan, client: &mut Client, until: Instant) -> Tally {
    let mut tally = Tally::default();
    loop {
        let began = Instant::now();
        let outcome = time::timeout(plan.timeout, client.operate()).await;
        let ended = Instant::now();
        tally.worst = tally.worst.max(ended - began);
        let pause = match outcome.unwrap_or_else(|_| Err(io::Error::other("no reply in time"))) {
            Ok(()) => {
                tally.operations += 1;
                plan.pause
            }
            Err(error) => {
                *tally.errors.entry(error.to_string()).or_default() += 1;
                PAUSE_AFTER_ERROR
            }
        };
        if ended >= until {
            return tally;
        }
        if !pause.is_zero() {
            time::sleep(pause).await;
        }
    }
}
