//! The client against the simulator, and the simulator against evidence of Azure. One binary links once.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod fidelity;
mod operations;
mod pacing;
mod reads;
mod scale_sets;
mod sign_in;
mod world;
mod writes;
