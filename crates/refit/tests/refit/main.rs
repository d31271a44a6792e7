//! The `refit` program against real API servers, with simulated nodes. One binary, so that it links once.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bed;
mod chain;
mod commands;
mod fleet;
mod hooks;
mod kinds;
mod operator;
mod program;
mod rollouts;
mod workload_clusters;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
