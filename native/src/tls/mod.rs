pub mod config;
pub mod session;
pub mod tickets;
mod unverified;
mod verifier;
