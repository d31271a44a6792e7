//! Follows the upgrade of a MachineDeployment.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::Api;
use kube::api::ListParams;
use refit_api::names::{PROBLEM, STALLED};
use refit_api::{Admission, NodePhase, NodeUpdate, RolloutPhase, Slot};
use refit_cluster_api::{MachineDeployment, kinds};
use refit_protocol::Version;
use refit_runtime::{Key, Scope, Table};
use refit_upgrade::triggers::eks_anywhere::names::WORKERS_NEED_UPGRADE;
use refit_upgrade::words::count;

use super::watch::watch;
use super::{CLEAN_UP, supervise};
use crate::args::Format;
use crate::connection::Connection;
use crate::driver::Driver;
use crate::show::{self, Overview, Progress};

/// An annotation has no observed generation, so a problem counts once it has stood this long.
const SETTLED: Duration = Duration::from_secs(3);

struct Subject<'a> {
    key: &'a Key,
    version: &'a Version,
    /// The names of its Machines.
    machines: &'a [String],
}

struct End {
    problem: Option<String>,
    still_paused: bool,
    updates: Vec<NodeUpdate>,
}

pub async fn follow_deployment(
    connection: &Connection,
    driver: &Driver,
    key: &Key,
    version: &Version,
    machines: &[String],
    output: Option<Format>,
) -> Result<ExitCode> {
    let progress = Progress::new(output.is_some());
    let subject = Subject { key, version, machines };
    let follow = async {
        let end = until_end(connection, &subject, &progress).await?;
        if end.problem.is_none() && !driver.only_follows() {
            let _ = tokio::time::timeout(CLEAN_UP, until_swept(connection, &key.namespace)).await;
        }
        Ok(end)
    };
    let Some(end) = supervise(connection, driver, &progress, follow).await? else {
        show::deployment_interruption(&driver.handover(), key, &progress.underway());
        return Ok(ExitCode::FAILURE);
    };
    match output {
        Some(format) => show::deployment_data(format, version, end.problem.as_deref(), &end.updates)?,
        None => {
            show::deployment_outcome(key, version, end.problem.as_deref(), end.still_paused, &end.updates)
        }
    }
    Ok(ExitCode::from(u8::from(end.problem.is_some())))
}

pub fn is_for_one_of(update: &NodeUpdate, machines: &[String]) -> bool {
    let machine = update.spec.cluster_ref.as_ref().and_then(|cluster| cluster.machine.as_ref());
    machine.is_some_and(|machine| machines.contains(machine))
}

async fn until_end(connection: &Connection, subject: &Subject<'_>, progress: &Progress) -> Result<End> {
    let Subject { key, version, machines } = *subject;
    let mut stuck_since = None;
    let mut upgraded = 0;
    let look = |deployments: &Table<MachineDeployment>, mut own: Vec<&NodeUpdate>| {
        let Some(deployment) = deployments.get(key) else { bail!("the MachineDeployment {key} was deleted") };
        own.retain(|update| is_for_one_of(update, machines));
        let problem = deployment.meta.annotation(PROBLEM);
        let is_stalled = problem.is_some() && deployment.meta.annotation(STALLED).is_some();
        let still_paused = deployment.rollouts_paused;
        // The NodeUpdates go at the end, and the count must not fall with them.
        upgraded = own.iter().filter(|it| it.phase() == NodePhase::Succeeded).count().max(upgraded);
        progress.show(&overview(&own, upgraded, machines.len(), problem, is_stalled), &own);

        if deployment.meta.annotation(WORKERS_NEED_UPGRADE).is_none() {
            let reached = deployment.machine_spec["version"].as_str().and_then(|it| it.parse().ok());
            let cut_short = reached.as_ref() != Some(version) || !own.is_empty();
            let problem = cut_short.then(|| "someone changed or called off the upgrade".to_owned());
            return Ok(Some(End { problem, still_paused, updates: Vec::new() }));
        }
        let at_work = own
            .iter()
            .any(|it| it.is_disruptive() || matches!(it.phase(), NodePhase::Staging | NodePhase::Soaking));
        stuck_since =
            if is_stalled && !at_work { stuck_since.or_else(|| Some(Instant::now())) } else { None };
        Ok(stuck_since.filter(|since| since.elapsed() >= SETTLED).map(|_| End {
            problem: problem.map(str::to_owned),
            still_paused,
            updates: own.into_iter().cloned().collect(),
        }))
    };
    let scope = Scope::namespace(&key.namespace);
    let deployments = kinds::MACHINE_DEPLOYMENT.index(&connection.client, scope.clone());
    watch(deployments, scope, look, |why, lasted| progress.show_outage(why, lasted)).await
}

/// A slot outlasts its NodeUpdate until the agent's pods are gone, which needs this command's controllers.
async fn until_swept(connection: &Connection, namespace: &str) {
    let admissions = Api::<Admission>::all(connection.client.clone());
    let is_own = |slot: &Slot| slot.namespace == namespace && slot.cluster_name.is_some();
    while admissions
        .list(&ListParams::default())
        .await
        .is_ok_and(|all| all.iter().flat_map(|it| &it.spec.slots).any(is_own))
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn overview(
    updates: &[&NodeUpdate],
    upgraded: usize,
    machines: usize,
    problem: Option<&str>,
    is_stalled: bool,
) -> Overview {
    let underway = updates.iter().filter(|update| update.is_disruptive());
    let (phase, message) = match problem {
        Some(problem) if !is_stalled => (RolloutPhase::Waiting, problem.to_owned()),
        Some(problem) => (RolloutPhase::Halted, problem.to_owned()),
        None => (RolloutPhase::Upgrading, format!("{upgraded} of {} upgraded", count(machines, "machine"))),
    };
    let underway = underway.map(|update| update.spec.node_name.clone()).collect();
    Overview { phase, message, upgraded, nodes: machines, underway, retrying: false }
}
