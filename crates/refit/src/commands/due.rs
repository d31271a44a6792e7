//! `refit plan --check-hosts` with no goal: asks every host about every kind of maintenance.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_api::{ClusterUpgradeSpec, NodeNote, Procedure};
use refit_protocol::{Due, Maintenance, OsUpdates, Reboot};
use refit_runtime::{Cached, Table, clock};
use serde::Serialize;

use super::standing::Advice;
use super::{check_hosts, read_cluster};
use crate::args::Agent;
use crate::connection::Connection;

/// A certificate counts as due from this many days before its end.
const DAYS: u32 = 60;

#[derive(Default, Serialize)]
pub struct Hosts {
    /// By node.
    pub due: BTreeMap<String, Due>,
    /// Why a host may need more than it has said, and what else it remarks.
    pub notes: Vec<NodeNote>,
}

impl Hosts {
    pub async fn ask(connection: &Connection, agent: &Agent, procedure: &Procedure) -> Result<Self> {
        let maintenance = Maintenance {
            reboot: Some(Reboot::IfRequired),
            os_updates: Some(OsUpdates::All),
            sync_config: true,
            renew_certificates: Some(DAYS),
        };
        let procedure = Procedure { maintenance, ..procedure.clone() };
        let spec = ClusterUpgradeSpec { procedure, ..ClusterUpgradeSpec::default() };
        let (_, state) = read_cluster(connection).await?;
        let preview =
            refit_upgrade::preview(&spec, &state, &Table::default(), None, &BTreeMap::new(), clock::now())?;
        let found =
            check_hosts::ask(connection, &spec, agent, &preview).await?.map(|it| it.0).unwrap_or_default();
        let is_silent =
            |name: &&str| !found.dues.contains_key(*name) && found.blockers.iter().all(|it| it.node != *name);
        let unasked = state.nodes.iter().map(Cached::name).filter(is_silent).map(|node| {
            let cause = preview.blockers.iter().chain(&preview.warnings).find(|it| it.node == node);
            let message =
                format!("not asked{}", cause.map(|it| format!(": {}", it.message)).unwrap_or_default());
            NodeNote { node: node.into(), message }
        });
        let notes = unasked.chain(found.blockers.iter().chain(&found.warnings).cloned()).collect();
        Ok(Self { due: found.dues, notes })
    }

    /// The command that does all that is due, apart from updates that are not for security if some are.
    pub fn advice(&self) -> Option<Advice> {
        let any = |test: fn(&Due) -> bool| self.due.values().any(test);
        let which = if any(|it| it.security_updates > 0) { "security" } else { "all" };
        let drifts = any(|it| !it.kubelet_settings.is_empty() || !it.control_plane_settings.is_empty());
        let flags = [
            any(|it| it.os_updates > 0).then(|| format!("--os-updates {which}")),
            any(|it| it.reboot || it.os_updates > 0).then(|| "--reboot=if-required".into()),
            drifts.then(|| "--sync-config".into()),
            any(|it| !it.certificates.is_empty()).then(|| format!("--renew-certificates {DAYS}")),
        ];
        let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(" ");
        (!flags.is_empty()).then(|| Advice {
            command: format!("refit maintain {flags}"),
            purpose: "does what is due".into(),
        })
    }
}
