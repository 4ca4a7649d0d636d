//! Both ends of the benchmark's traffic. Each runs on one thread, since they share a core.
//!
//! `traffic backend` prints `{"port":N}` and serves until its standard input closes.
//! `traffic load PLAN` takes a plan as JSON, then answers each command on its standard input with one line of JSON.

mod alarm;
mod backend;
mod body;
mod browser;
mod delay;
mod dial;
mod distance;
mod grpc;
mod hpack;
mod http2;
mod load;
mod multiplex;
mod paced;
mod pauses;
mod spdy;
mod spdy_frames;
mod tls;
mod websocket;
mod wire;
mod workloads;

use std::{env, io, process::ExitCode};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("traffic: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [role, flags @ ..] if role == "backend" => runtime.block_on(backend::serve(backend::Settings::parse(flags)?)),
        [role, plan] if role == "load" => load::obey(&runtime, workloads::Plan::parse(plan)?),
        _ => {
            Err(io::Error::other("usage: traffic backend [--direct] [--port N] [--send-buffer N] | traffic load PLAN"))
        }
    }
}
