//! Runs a plan in bursts. Between bursts the connections stay open and nothing is in flight, so the CPU time that
//! the harness reads there belongs to exactly the operations that were counted. Pings are answered meanwhile.
//!
//! | Command                      | What runs                                                              |
//! |------------------------------|------------------------------------------------------------------------|
//! | `SECONDS`                    | every connection or stream, as fast as its replies come                |
//! | `once`                       | one operation on each, a few at a time                                 |
//! | `connect`                    | only the handshakes of each HTTP/2 or SPDY connection                  |
//! | `times N`                    | N operations on each, all at once                                      |
//! | `paced RATE SECONDS [BYTES]` | RATE a second in all; BYTES changes the length of WebSocket messages   |

use crate::paced;
use crate::pauses::Commands;
use crate::wire::ensure;
use crate::workloads::{Client, Plan};
use serde_json::json;
use std::collections::BTreeMap;
use std::io;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::{runtime::Runtime, sync::Semaphore, task::JoinSet, time};

/// How many connections are at work under `once`: thousands at a time would overflow listen queues.
const ONCE_AT_A_TIME: usize = 64;
/// Keeps a dead proxy from being dialled in a tight loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Tally {
    operations: u64,
    errors: BTreeMap<String, u64>,
    worst: Duration,
}

impl Tally {
    /// Returns whether the operation went well.
    pub fn count(&mut self, outcome: io::Result<()>, took: Duration) -> bool {
        self.worst = self.worst.max(took);
        match &outcome {
            Ok(()) => self.operations += 1,
            Err(error) => *self.errors.entry(error.to_string()).or_default() += 1,
        }
        outcome.is_ok()
    }

    fn add(&mut self, other: Self) {
        self.operations += other.operations;
        self.worst = self.worst.max(other.worst);
        for (cause, count) in other.errors {
            *self.errors.entry(cause).or_default() += count;
        }
    }
}

/// When a connection's part in a burst is over.
#[derive(Clone, Copy)]
enum End {
    At(Instant),
    After(u64),
    Connected,
}

pub fn obey(runtime: &Runtime, plan: Plan) -> io::Result<()> {
    let plan = Arc::new(plan);
    let mut clients: Vec<_> = (0..plan.connections).flat_map(|index| Client::of_connection(&plan, index)).collect();
    let mut commands = Commands::from_standard_input(plan.ping_check);
    while let Some(command) = commands.next(runtime, &mut clients) {
        let command = command?;
        let (began, all) = (Instant::now(), clients.len());
        let mut closed_loop =
            |end, at_a_time| (runtime.block_on(burst(&plan, &mut clients, end, at_a_time)), json!({}));
        let (tally, mut report) = match *command.split(' ').collect::<Vec<_>>() {
            // Each holds many streams, and reading them all at once would fill the kernel's memory for TCP.
            ["once"] if plan.stalls_streams() => closed_loop(End::After(1), 1),
            ["once"] => closed_loop(End::After(1), ONCE_AT_A_TIME),
            ["connect"] => closed_loop(End::Connected, ONCE_AT_A_TIME),
            ["times", count] => closed_loop(End::After(number(count)?), all),
            [seconds] => closed_loop(End::At(began + parse_seconds(seconds)?), all),
            ["paced", rate, seconds, ref bytes @ ..] if bytes.len() <= 1 => {
                let rate: f64 = number(rate)?;
                ensure(rate > 0.0 && rate.is_finite(), "a rate must be above zero")?;
                if let Some(bytes) = bytes.first().copied().map(number).transpose()? {
                    clients.iter_mut().try_for_each(|client| client.resize_messages(bytes))?;
                }
                runtime.block_on(paced::run(&mut clients, rate, parse_seconds(seconds)?))?
            }
            _ => return Err(io::Error::other(format!("there is no command \"{command}\""))),
        };
        report["operations"] = tally.operations.into();
        report["errors"] = json!(tally.errors);
        report["seconds"] = began.elapsed().as_secs_f64().into();
        report["worstMs"] = (tally.worst.as_secs_f64() * 1000.0).into();
        println!("{report}");
    }
    Ok(())
}

fn number<T: FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| io::Error::other(format!("\"{text}\" is not a number")))
}

fn parse_seconds(text: &str) -> io::Result<Duration> {
    Duration::try_from_secs_f64(number(text)?).map_err(io::Error::other)
}

async fn burst(plan: &Arc<Plan>, clients: &mut Vec<Client>, end: End, at_a_time: usize) -> Tally {
    let turns = Arc::new(Semaphore::new(at_a_time));
    let mut tasks = JoinSet::new();
    for mut client in clients.drain(..) {
        let (plan, turns) = (plan.clone(), turns.clone());
        tasks.spawn(async move {
            let _turn = turns.acquire().await;
            let tally = repeat(&plan, &mut client, end).await;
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

async fn repeat(plan: &Plan, client: &mut Client, end: End) -> Tally {
    let (mut tally, mut attempts) = (Tally::default(), 0);
    loop {
        let began = Instant::now();
        let outcome = match end {
            End::Connected => Box::pin(client.connect_in_time()).await,
            _ => client.operate_in_time().await,
        };
        let ended = Instant::now();
        let pause = if tally.count(outcome, ended - began) { plan.pause } else { PAUSE_AFTER_ERROR };
        attempts += 1;
        match end {
            End::Connected => return tally,
            End::At(time) if ended >= time => return tally,
            End::After(count) if attempts >= count => return tally,
            _ if pause.is_zero() => {}
            _ => time::sleep(pause).await,
        }
    }
}
