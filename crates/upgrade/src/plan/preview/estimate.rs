//! How long an upgrade may take. The figures are typical ones, since no cluster says how fast its pods start.

use std::time::Duration;

use refit_api::{Pacing, Procedure};

use super::PlannedNode;
use crate::observe::Node;

const CHECKS_SECONDS: u64 = 30;
const WORKER_SECONDS: u64 = 30;
const CONTROL_PLANE_SECONDS: u64 = 180;
/// For a pod to stop and its replacement to be Ready.
const ROUND_SECONDS: u64 = 30;
const REBOOT_SECONDS: u64 = 120;
const HOOK_SECONDS: u64 = 30;

pub fn of_node(node: &Node, rounds: usize, procedure: &Procedure) -> u64 {
    let host = if node.is_control_plane() { CONTROL_PLANE_SECONDS } else { WORKER_SECONDS };
    host + ROUND_SECONDS * rounds as u64
        + REBOOT_SECONDS * u64::from(procedure.reboot)
        + HOOK_SECONDS * procedure.hooks.iter().count() as u64
}

pub fn of_all(nodes: &[PlannedNode], pacing: &Pacing) -> u64 {
    let slowest = |wave: &[PlannedNode]| wave.iter().map(|node| node.estimated_seconds).max();
    let soak = pacing.canary.as_ref().filter(|_| nodes.iter().any(|node| node.canary));
    CHECKS_SECONDS
        + nodes.chunk_by(|one, next| one.wave == next.wave).filter_map(slowest).sum::<u64>()
        + soak.map_or(0, |canary| Duration::from(canary.soak).as_secs())
}
