//! The `refit` program against real API servers, with simulated nodes. One binary, so that it links once.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bed;
mod capz_policy;
mod carried;
mod chain;
mod chart;
mod clocks;
mod commands;
mod control_planes;
mod doctor;
mod drains;
mod examples;
mod faults;
mod fleet;
mod foresight;
mod helm;
mod history;
mod hook_caller;
mod hooks;
mod hosts;
mod input;
mod kinds;
mod maintenance;
mod monitoring;
mod operator;
mod policies;
mod program;
mod released;
mod rollouts;
mod routes;
mod runs;
mod sharing;
mod shell;
mod status;
mod uninstall;
mod workload_clusters;
mod workloads;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
