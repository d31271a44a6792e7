//! AzureASOManagedMachinePool: an agent pool of the MachinePool's size and version, and its Nodes.

use refit_cluster_api::Cluster;
use refit_runtime::{Cached, Kind, Wait};
use serde_json::json;

use super::snapshot::{beside, table};
use super::{Draft, claim, resources, without_v};
use crate::aso::effect::{Effect, Target};
use crate::aso::kinds::{AGENT_POOL, Role};
use crate::aso::view::{AksNode, Managed, Manifest, Readiness, Resource};
use crate::machine_pool::{MachinePool, REPLICAS_MANAGED_BY};

const AKS: &str = "aks";

/// Returns whether the pool is ready.
///
/// Cluster API reads the list only from a ready pool, so one stays ready through updates and bad edits.
pub fn run(
    draft: &mut Draft<'_>,
    cluster: &Cached<Cluster>,
    machine_pool: &Cached<MachinePool>,
) -> Result<bool, Wait> {
    claim(draft, cluster, Role::ControlPlane)?;
    let pool = draft.object;
    let embedded = agent_pool(pool).map_err(Wait::blocked)?;
    let live = resources::live(draft, embedded)?;

    let all_ready = match mutated(embedded, machine_pool, live) {
        Ok(mutated) => {
            let mut manifests = pool.manifests.clone().map_err(Wait::blocked)?;
            manifests[embedded.place] = mutated;
            hand_over_replicas(draft, embedded, machine_pool);
            resources::reconcile(draft, &manifests)?
        }
        Err(problem) => {
            draft.halt(Wait::blocked(problem));
            false
        }
    };
    if all_ready && let Some(live) = live {
        follow_autoscaler(draft, machine_pool, live);
    }

    // While one agent pool replaces another, Cluster API would delete the Nodes that AKS is still draining.
    let is_embedded = |name: &str| pool.manifests.iter().flatten().any(|it| it.is(&embedded.kind, name));
    let replacing = resources::owned(draft)?
        .iter()
        .any(|(kind, old)| kind.is_aks(AGENT_POOL) && !is_embedded(old.name()));
    let is_present = !replacing && live.is_some_and(|live| !live.deleting);
    if !is_present && !pool.provider_ids.is_empty() {
        return Ok(false);
    }
    let listed = list_nodes(draft, embedded, live).unwrap_or_else(|wait| {
        draft.halt(wait);
        false
    });
    Ok(is_present && (pool.status.ready || (all_ready && listed)))
}

pub fn agent_pool(pool: &Managed) -> Result<&Manifest, String> {
    pool.manifests.as_ref().map_err(Clone::clone)?;
    pool.aks_manifest(AGENT_POOL).ok_or_else(|| format!("spec.resources has no {AGENT_POOL}; add one"))
}

/// The agent pool with what its MachinePool decides.
pub fn mutated(
    embedded: &Manifest,
    machine_pool: &Cached<MachinePool>,
    live: Option<&Cached<Resource>>,
) -> Result<Manifest, String> {
    let (mut manifest, name) = (embedded.clone(), machine_pool.name());
    if let Some(version) = &machine_pool.version {
        let because = format!("spec.template.spec.version of the MachinePool {name} is {version}");
        manifest.require(&["orchestratorVersion"], json!(without_v(version)), &because)?;
    }
    // A count would undo the autoscaler's work, but AKS needs one to start from.
    let scales_itself =
        replicas_manager(embedded, machine_pool)?.is_some() && live.is_some_and(|it| it.count.is_some());
    if !scales_itself && let Some(replicas) = machine_pool.replicas {
        let because = format!("spec.replicas of the MachinePool {name} is {replicas}");
        manifest.require(&["count"], json!(replicas), &because)?;
    }
    Ok(manifest)
}

/// Who is to decide the pool's size in place of Cluster API.
fn replicas_manager<'a>(
    embedded: &Manifest,
    machine_pool: &'a Cached<MachinePool>,
) -> Result<Option<&'a str>, String> {
    match (embedded.spec()["enableAutoScaling"] == true, machine_pool.replicas_manager()) {
        (true, None | Some(AKS)) => Ok(Some(AKS)),
        (true, Some(other)) => Err(format!(
            "spec.resources[{}].spec.enableAutoScaling is true, but the annotation {REPLICAS_MANAGED_BY} \
             of the MachinePool {} gives its size to {other:?}; remove one of them",
            embedded.place,
            machine_pool.name()
        )),
        (false, manager) => Ok(manager.filter(|manager| *manager != AKS)),
    }
}

fn hand_over_replicas(draft: &mut Draft<'_>, embedded: &Manifest, machine_pool: &Cached<MachinePool>) {
    if let Ok(wanted) = replicas_manager(embedded, machine_pool)
        && wanted != machine_pool.replicas_manager()
    {
        let change = if wanted.is_some() {
            "give its size to the autoscaler"
        } else {
            "take its size back from the autoscaler"
        };
        let annotations = json!({REPLICAS_MANAGED_BY: wanted.map(|_| AKS)});
        let write = Target::MachinePool.annotate(&machine_pool.id, "patch", &annotations);
        draft.plan.effects.push(Effect::Write(write.noting(change, None)));
    }
}

/// Takes Azure's count and not the Nodes', because this becomes the pool's size when autoscaling ends.
fn follow_autoscaler(draft: &mut Draft<'_>, machine_pool: &Cached<MachinePool>, live: &Cached<Resource>) {
    if let Some(replicas) = live.count.filter(|&count| machine_pool.replicas != Some(count))
        && machine_pool.replicas_manager().is_some()
        && live.readiness == Readiness::Ready
        && draft.plan.effects.is_empty()
    {
        let write =
            Target::MachinePool.patch(&machine_pool.id, "patch", json!({"spec": {"replicas": replicas}}));
        draft
            .plan
            .effects
            .push(Effect::Write(write.noting(format!("record the autoscaler's {replicas} replicas"), None)));
    }
}

/// Publishes the whole list or leaves it alone, and returns which.
fn list_nodes(
    draft: &mut Draft<'_>,
    embedded: &Manifest,
    live: Option<&Cached<Resource>>,
) -> Result<bool, Wait> {
    let Draft { snapshot, object: pool, .. } = *draft;
    // ASO refuses a new owner, and under another cluster's name no Node would match.
    let owner = live.and_then(|live| live.parent.as_deref()).or(embedded.spec()["owner"]["name"].as_str());
    let owner = owner.ok_or_else(|| {
        Wait::blocked(format!(
            "spec.resources[{}].spec.owner.name must name a ManagedCluster",
            embedded.place
        ))
    })?;
    let managed_cluster = snapshot.resource(&embedded.kind.managed_cluster(), &beside(pool, owner))?;
    let Some(resource_group) = managed_cluster.and_then(|it| it.aks.node_resource_group.as_deref()) else {
        // Before the pool is up, its cluster is expected to be on the way.
        if live.is_some_and(|live| live.readiness == Readiness::Ready) && managed_cluster.is_none() {
            return Err(Wait::blocked(format!("its ManagedCluster {owner} does not exist")));
        }
        return Ok(false);
    };

    let nodes = table(&snapshot.nodes)?;
    if let Some((node, reason)) = nodes.unreadable().first_key_value() {
        return Err(Wait::blocked(format!("cannot read the Node {node}: {reason}")));
    }
    let azure_name = embedded.azure_name(live);
    let resource_group = AksNode::label(resource_group);
    let members =
        nodes.group(&AksNode::label(azure_name)).filter(|node| node.resource_group == resource_group);
    // A Node that has just registered gets its ID in a moment, and may be one that is listed.
    let lacks_id = |node: &str| Wait::transient(format!("the Node {node} has no provider ID"));
    let ids = members.map(|node| node.provider_id.as_deref().ok_or_else(|| lacks_id(node.name())));
    let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
    ids.sort_unstable();
    ids.dedup();
    // Cluster API distrusts an empty list only while this is not 0.
    let expected = live.and_then(|live| usize::try_from(live.count?).ok()).unwrap_or_default();
    draft.status.replicas = if ids.is_empty() { expected } else { ids.len() };
    if ids != pool.provider_ids {
        let change = format!("list {} Node{}", ids.len(), if ids.len() == 1 { "" } else { "s" });
        draft.set_spec("providerIDList", json!(ids), &change);
    }
    Ok(true)
}
