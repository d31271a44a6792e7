//! The answer to `UpdateMachine`. The request only says where to look.

use refit_api::conditions::Health;
use refit_api::{NodePhase, Trigger};
use refit_protocol::Version;
use refit_runtime::{Key, Unknown};

use crate::observe::management::State;
use crate::observe::management::version_of;
use crate::observe::{Kind, Write};
use crate::plan::goal::Goal;
use crate::triggers::machines::desired::{self, DesiredUpdate};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done(String),
    Underway(String),
    /// It may be a while.
    Stalled(String),
    Start(Box<Write>),
}

pub fn decide(key: &Key, version: &Version, state: &State) -> Verdict {
    let asking = state
        .machines
        .get(key)
        .filter(|machine| machine.awaits_update_hook() && version_of(machine).as_ref() == Some(version));
    let Some(machine) = asking else {
        return Verdict::Underway(format!("waiting to see the Machine marked as updating to {version}"));
    };
    if machine.meta.is_deleting() {
        return Verdict::Stalled("the Machine is being deleted".into());
    }
    if state.is_paused(machine) {
        return Verdict::Stalled("the Machine or its Cluster is paused".into());
    }
    let cluster = match state.workload_of(machine) {
        Ok(cluster) => cluster,
        Err(Unknown::NotYet) => {
            return Verdict::Underway(format!("connecting to cluster {}", machine.cluster));
        }
        Err(why) => return Verdict::Stalled(format!("waiting: {why}")),
    };
    let desired = match DesiredUpdate::new(state, &cluster, machine, version, Trigger::ClusterApi) {
        Ok(desired) => desired,
        Err(wait) => return Verdict::Stalled(wait.message),
    };

    if let Some(problem) = state.unreadable_update_of(machine) {
        return Verdict::Stalled(problem);
    }

    let node = desired.node;
    match state.update_of(machine) {
        Some(update) if update.metadata.deletion_timestamp.is_some() || desired.displaces(update) => {
            Verdict::Underway(format!("waiting for the earlier NodeUpdate {} to go", update.name()))
        }
        Some(update) if update.phase().health() == Health::Stalled || update.held_because().is_some() => {
            Verdict::Stalled(desired::progress_of(update))
        }
        Some(update) if update.phase() != NodePhase::Succeeded || !update.is_released() => {
            Verdict::Underway(desired::progress_of(update))
        }
        _ if !Goal::kubernetes(version).is_met(node) => {
            Verdict::Start(Box::new(desired.create((Kind::Machine, &machine.id))))
        }
        _ if node.ready => Verdict::Done(format!("{} is Ready at {version}", node.name())),
        _ => Verdict::Underway(format!("waiting for {} to be Ready", node.name())),
    }
}
