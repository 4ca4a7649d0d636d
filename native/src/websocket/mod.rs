//! What the router knows of a WebSocket that it relays. It does no I/O. `lib/protocols/websocket/` is its twin.

pub mod conversation;
mod frames;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
#[cfg(test)]
mod tests;

pub const CLIENT: usize = 0;
pub const BACKEND: usize = 1;
