//! Gives a deployment's workers their places, by its UpgradePolicy.

use refit_api::{Trigger, names};
use refit_cluster_api::{Machine, names as capi};
use refit_runtime::Cached;

use super::admission::{Admission, Group};
use super::order;
use crate::CachedUpdate;
use crate::admission::{self, Canaries, Grant, Holdup, Turn, claims};
use crate::triggers::cluster_upgrade::heed_control_planes;
use crate::triggers::eks_anywhere;

impl<'a> Admission<'a> {
    pub(super) fn admit_workers(&mut self, group: &Group<'a>) -> Result<(), Holdup> {
        let version = &group.members[0].update.spec.version;
        let unchecked = |machine: &Cached<Machine>| {
            order::node_of(self.cluster, machine).is_some_and(|node| node.ready)
                && eks_anywhere::is_about_to_ask(self.state, machine)
        };
        if self.machines_of(group).any(unchecked) {
            return Ok(());
        }
        let updates = self.machines_of(group).filter_map(|machine| self.state.update_of(machine));
        let canaries = Canaries::among(
            updates.filter(|update| update.spec.version == *version),
            group.pacing.canary.as_ref(),
            group.policy.is_some_and(|policy| policy.has_promoted(version)),
        );
        let promote = group.policy.map(|policy| {
            let (namespace, name) = (&policy.id.key.namespace, policy.name());
            format!(
                "kubectl -n {namespace} annotate --overwrite upgradepolicy {name} {}={version}",
                names::PROMOTED
            )
        });
        let wanted =
            canaries.room(&promote.unwrap_or_default()).map_err(|reason| Holdup::passing(as_wait(reason)))?;
        admission::outside(&group.pacing.maintenance_windows, self.now).map_or(Ok(()), Err)?;
        self.give_places(group, wanted, &Grant::start(&group.pacing, wanted.is_some(), self.now))
    }

    /// A canary that failed its soak is started work, so no halt or window keeps it waiting.
    pub(super) fn restore_unhealthy(&mut self, group: &Group<'a>) -> Result<(), Holdup> {
        heed_control_planes(self.cluster, &self.busy)?;
        self.give_places(group, None, &Grant::GoBack { token: "unhealthy".into(), drain: None })
    }

    fn give_places(
        &mut self,
        group: &Group<'a>,
        canaries: Option<usize>,
        grant: &Grant,
    ) -> Result<(), Holdup> {
        let nodes = self.machines_of(group).filter_map(|machine| order::node_of(self.cluster, machine));
        let workers: Vec<_> = nodes.filter(|node| !node.is_control_plane()).collect();
        let budget = match group.members[0].update.trigger() {
            // The MachineDeployment's own maxUnavailable has chosen these machines.
            Some(Trigger::ClusterApi) => usize::MAX,
            _ => group.policy.map(|policy| policy.spec.max_unavailable).unwrap_or_default().of(workers.len()),
        };
        let line: Vec<&CachedUpdate> =
            group.members.iter().filter(|it| it.node.ready).map(|it| it.update).collect();
        let (busy, now) = (self.busy.clone(), self.now);
        let turn = Turn { pacing: &group.pacing, cluster: self.cluster, budget, workers, busy: &busy, now };
        let choice = turn.choose(&line, canaries, |update| claims::is_claimed(update));
        choice.grants(grant, now).for_each(|(update, grant)| self.grant(update, &grant));
        choice.holdup.map_or(Ok(()), |holdup| Err(Holdup { reason: as_wait(holdup.reason), ..holdup }))
    }

    fn machines_of(&self, group: &Group<'a>) -> impl Iterator<Item = &'a Cached<Machine>> + use<'a> {
        let deployment = group.members[0].deployment();
        self.state.machines_of(self.key).filter(move |it| it.meta.label(capi::DEPLOYMENT_NAME) == deployment)
    }
}

/// Readers of [`names::PROBLEM`] tell a wait from a halt by its first word.
fn as_wait(reason: String) -> String {
    if names::is_wait(&reason) { reason } else { format!("waiting: {reason}") }
}
