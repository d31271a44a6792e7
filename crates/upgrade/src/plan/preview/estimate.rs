//! How long an upgrade may take. The figures are typical ones, since no cluster says how fast its pods start.

use std::time::Duration;

use refit_api::{Pacing, Procedure};

use super::{PlannedNode, PlannedStage};
use crate::plan::route::Move;

const CHECKS_SECONDS: u64 = 30;
const WORKER_SECONDS: u64 = 30;
/// For one control plane and one minor version, in one restart.
const HOP_SECONDS: u64 = 40;
/// How long an only API server is away in that restart.
const RESTART_SECONDS: u64 = 6;
/// The same two where kubeadm restarts the static pods one by one.
const SLOW_HOP_SECONDS: u64 = 180;
const SLOW_RESTART_SECONDS: u64 = 120;
/// For a pod to stop and its replacement to be Ready.
const ROUND_SECONDS: u64 = 30;
const UPDATES_SECONDS: u64 = 60;
const REBOOT_SECONDS: u64 = 120;
const HOOK_SECONDS: u64 = 30;

pub fn of_node(next: &Move<'_>, rounds: usize, procedure: &Procedure) -> u64 {
    let host = if next.node.is_control_plane() { HOP_SECONDS } else { WORKER_SECONDS };
    let work = next.goal().work(procedure, next.node);
    host + ROUND_SECONDS * rounds as u64
        + UPDATES_SECONDS * u64::from(work.updates_os)
        + REBOOT_SECONDS * u64::from(work.may_reboot)
        + HOOK_SECONDS * procedure.hooks.iter().filter(|_| work.touches_pods()).count() as u64
}

/// For the maintenance of a cluster's only control plane.
pub fn api_away_for(due: &refit_protocol::Due) -> u64 {
    let restarts = |setting: &String| setting.starts_with("etcd ") || setting.starts_with("kube-apiserver ");
    RESTART_SECONDS * u64::from(due.control_plane_settings.iter().any(restarts))
        + REBOOT_SECONDS * u64::from(due.reboot)
}

/// What kubeadm's own way adds to a control plane's time.
pub const SLOW_WAY_SECONDS: u64 = SLOW_HOP_SECONDS - HOP_SECONDS;

/// For a stage of a cluster's only control plane.
pub fn api_away(is_slow: bool) -> u64 {
    if is_slow { SLOW_RESTART_SECONDS } else { RESTART_SECONDS }
}

pub fn of_stage(nodes: &[PlannedNode], pacing: &Pacing) -> u64 {
    let slowest = |wave: &[PlannedNode]| wave.iter().map(|node| node.estimated_seconds).max();
    let soak = pacing.canary.as_ref().filter(|_| nodes.iter().any(|node| node.canary));
    nodes.chunk_by(|one, next| one.wave == next.wave).filter_map(slowest).sum::<u64>()
        + soak.map_or(0, |canary| Duration::from(canary.soak).as_secs())
}

pub fn of_all(stages: &[PlannedStage]) -> u64 {
    CHECKS_SECONDS + stages.iter().map(|stage| stage.estimated_seconds).sum::<u64>()
}
