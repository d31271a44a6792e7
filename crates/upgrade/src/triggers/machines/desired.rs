//! The NodeUpdate that a Machine needs.

use kube::ResourceExt;
use refit_api::{ClusterRef, Leg, NodePhase, NodeUpdate, NodeUpdateSpec, Trigger, UpgradePolicySpec, names};
use refit_cluster_api::{Machine, names as capi};
use refit_protocol::Version;
use refit_runtime::{Cached, Identity, Key};
use serde_json::json;

use super::{choose_policy, order};
use crate::CachedUpdate;
use crate::observe::management::{State, node_of};
use crate::observe::{ClusterState, Node};
use crate::observe::{Kind, Write};
use crate::plan::drain_rules;
use crate::plan::goal::Goal;
use crate::plan::route::scope_with_kubelet;
use refit_runtime::Kind as _;
use refit_runtime::Wait;

/// A KubeadmControlPlane upgrades these itself.
const ADD_ONS: [&str; 2] = ["addon/coredns", "addon/kube-proxy"];

pub struct DesiredUpdate<'a> {
    pub node: &'a Cached<Node>,
    pub spec: NodeUpdateSpec,
    key: Key,
    trigger: Trigger,
}

impl<'a> DesiredUpdate<'a> {
    pub fn new(
        state: &State,
        cluster: &'a ClusterState,
        machine: &Cached<Machine>,
        version: &Version,
        trigger: Trigger,
    ) -> Result<Self, Wait> {
        let node = node_of(cluster, machine).ok_or_else(|| {
            Wait::transient(format!("waiting for Machine {} to have a Node", machine.name()))
        })?;
        let mut procedure = policy_of(state, machine, version)?.procedure;
        let owner = state.clusters.get(&machine.id.key.beside(&machine.cluster));
        let owner = owner.map(|it| it.meta.clone()).unwrap_or_default();
        let (rules, namespace) = (state.drain_rules.as_ref()?, &machine.id.key.namespace);
        drain_rules::add(&mut procedure.drain, rules, namespace, &owner, &machine.meta)
            .map_err(|mistake| Wait::blocked(mistake.to_string()))?;
        if node.is_control_plane() {
            let skipped = &mut procedure.kubeadm.skip_phases;
            skipped.retain(|phase| !ADD_ONS.contains(&&**phase));
            skipped.extend(ADD_ONS.map(String::from));
        }
        let spec = NodeUpdateSpec {
            cluster_ref: Some(ClusterRef {
                name: machine.cluster.clone(),
                machine: Some(machine.name().into()),
            }),
            hold: true,
            route: Leg { scope: scope_with_kubelet(node, version), ..Leg::default() },
            procedure,
            ..NodeUpdateSpec::new(node.name(), &node.id.uid, version.clone())
        };
        let key = machine.id.key.beside(names::node_update(Some(&machine.cluster), node.name()));
        Ok(Self { node, spec, key, trigger })
    }

    pub fn create(&self, owner: (Kind, &Identity)) -> Write {
        let mut update = NodeUpdate::new(&self.key.name, self.spec.clone());
        update.finalizers_mut().push(names::FINALIZER.into());
        update.labels_mut().insert(names::TRIGGER.into(), self.trigger.to_string());
        Kind::NodeUpdate.create(&self.key, json!(update), Some(owner))
    }

    /// Whether the node's present NodeUpdate must go, so that this one can be made. One that has begun never must.
    pub fn displaces(&self, present: &CachedUpdate) -> bool {
        let mut asked = NodeUpdateSpec {
            hold: true,
            soak: None,
            long_jobs: None,
            rollback: None,
            // Either order comes to the same.
            route: self.spec.route.clone(),
            ..present.spec.clone()
        };
        // A MachineDrainRule is no cure for a host that failed.
        if matches!(present.phase(), NodePhase::Restored | NodePhase::Failed) {
            asked.procedure.drain.rules.clone_from(&self.spec.procedure.drain.rules);
        }
        let differs = asked != self.spec;
        present.metadata.deletion_timestamp.is_none()
            && match present.phase() {
                phase if !phase.is_final() => {
                    let untouched = present.spec.hold || phase == NodePhase::Staged;
                    let is_own = present.trigger() == Some(self.trigger) || order::is_ordered(present);
                    untouched && differs && is_own
                }
                _ if !present.is_released() || present.needs_repair() => false,
                NodePhase::Succeeded => !Goal::kubernetes(&self.spec.version).is_met(self.node),
                NodePhase::Cancelled => true,
                // A new target or a corrected policy is cause to try again.
                _ => differs,
            }
    }
}

pub fn policy_of(
    state: &State,
    machine: &Cached<Machine>,
    version: &Version,
) -> Result<UpgradePolicySpec, Wait> {
    let cluster = machine.id.key.beside(&machine.cluster);
    let policy = choose_policy(&state.policies, &cluster, machine.meta.label(capi::DEPLOYMENT_NAME), version)
        .map_err(Wait::blocked)?;
    Ok(policy.map(|policy| policy.spec.clone()).unwrap_or_default())
}

/// What a NodeUpdate has to say, with the way on if it has stopped.
pub fn progress_of(update: &CachedUpdate) -> String {
    let Key { namespace, name } = &update.id.key;
    let said = match update.message() {
        "" => format!("{}: waiting for the Refit that holds the Lease", update.spec.node_name),
        message => format!("{}: {message}", update.spec.node_name),
    };
    match update.phase() {
        NodePhase::Restored | NodePhase::Failed | NodePhase::Blocked => format!(
            "{}; to try again run `kubectl -n {namespace} delete nodeupdate {name}`, or delete the Machine to replace it",
            said.trim_end_matches('.')
        ),
        _ => said,
    }
}
