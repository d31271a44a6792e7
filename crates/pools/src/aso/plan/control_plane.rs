//! AzureASOManagedControlPlane: an AKS cluster with Cluster API's version and networks.

use refit_cluster_api::Cluster;
use refit_runtime::{Cached, Wait};
use serde_json::{Value, json};

use super::kubeconfig::{self, KUBECONFIG_KEY};
use super::snapshot::{beside, table};
use super::{Draft, claim, pool, resources, without_v};
use crate::aso::kinds::{MANAGED_CLUSTER, Role};
use crate::aso::view::{Manifest, Resource};

/// An agent pool's fields that a profile lacks.
const NOT_IN_PROFILES: [&str; 3] = ["azureName", "operatorSpec", "owner"];

/// Returns whether it is ready.
pub fn run(draft: &mut Draft<'_>, cluster: &Cached<Cluster>) -> Result<bool, Wait> {
    claim(draft, cluster, Role::Cluster)?;
    let (live, all_ready) = converge(draft, cluster).inspect_err(|_| keep_access(draft, cluster))?;
    let Some(live) = live else { return Ok(false) };
    if all_ready {
        draft.status.control_plane_endpoint.clone_from(&live.aks.endpoint);
        if let Some(version) = &live.aks.version {
            draft.status.version = Some(format!("v{version}"));
        }
    }
    // A token may expire during an upgrade, so this does not wait for readiness.
    let has_kubeconfig = kubeconfig::keep(draft, cluster, live, all_ready)?;
    Ok(all_ready && has_kubeconfig && live.aks.endpoint.is_some())
}

/// A bad edit must not let the token run out, which would lock Cluster API out of a running cluster.
fn keep_access(draft: &mut Draft<'_>, cluster: &Cached<Cluster>) {
    if let Some(live) = draft.snapshot.owned_managed_cluster(draft.object)
        && let Err(wait) = kubeconfig::keep(draft, cluster, live, false)
    {
        draft.halt(wait);
    }
}

/// Returns the live ManagedCluster, and whether every resource is ready.
fn converge<'a>(
    draft: &mut Draft<'a>,
    cluster: &Cached<Cluster>,
) -> Result<(Option<&'a Cached<Resource>>, bool), Wait> {
    let mut manifests = draft.object.manifests.clone().map_err(Wait::blocked)?;
    let embedded = draft.object.aks_manifest(MANAGED_CLUSTER);
    let embedded =
        embedded.ok_or_else(|| Wait::blocked(format!("spec.resources has no {MANAGED_CLUSTER}; add one")))?;
    let live = resources::live(draft, embedded)?;

    let all_ready = match mutate(draft, &mut manifests[embedded.place], cluster, live) {
        Ok(()) => resources::reconcile(draft, &manifests)?,
        Err(problem) if problem.is_blocked() => {
            draft.halt(problem);
            false
        }
        Err(unknown) => return Err(unknown),
    };
    Ok((live, all_ready))
}

fn mutate(
    draft: &Draft<'_>,
    manifest: &mut Manifest,
    cluster: &Cached<Cluster>,
    live: Option<&Cached<Resource>>,
) -> Result<(), Wait> {
    if let Some(version) = &draft.object.version {
        manifest
            .require(&["kubernetesVersion"], json!(without_v(version)), &format!("spec.version is {version}"))
            .map_err(Wait::blocked)?;
    }
    for (field, network, blocks) in
        [("serviceCidr", "services", &cluster.service_cidrs), ("podCidr", "pods", &cluster.pod_cidrs)]
    {
        if let Some(block) = blocks.first() {
            let because = format!(
                "spec.clusterNetwork.{network}.cidrBlocks[0] of the Cluster {} is {block}",
                cluster.name()
            );
            manifest.require(&["networkProfile", field], json!(block), &because).map_err(Wait::blocked)?;
        }
    }

    if !manifest.spec()["agentPoolProfiles"].is_null() {
        return Err(Wait::blocked(format!(
            "spec.resources[{}].spec.agentPoolProfiles must not be set, because pools come from \
             AzureASOManagedMachinePools; remove it",
            manifest.place
        )));
    }
    // AKS creates no cluster without a pool, and no pool without a cluster.
    if !live.is_some_and(|live| live.aks.has_agent_pools) {
        let profiles = profiles(draft, cluster)?;
        if !profiles.is_empty() {
            manifest.body["spec"]["agentPoolProfiles"] = profiles.into();
        }
    }

    let secrets = &manifest.spec()["operatorSpec"]["secrets"];
    if secrets["adminCredentials"].is_null() && secrets["userCredentials"].is_null() {
        let destination = json!({"name": kubeconfig::secret_of(&cluster.id.key).name, "key": KUBECONFIG_KEY});
        manifest
            .require(&["operatorSpec", "secrets", "adminCredentials"], destination, "no credentials are set")
            .map_err(Wait::blocked)?;
    }
    Ok(())
}

/// The cluster's pools in order of name, or none until Cluster API owns them all.
fn profiles(draft: &Draft<'_>, cluster: &Cached<Cluster>) -> Result<Vec<Value>, Wait> {
    let snapshot = draft.snapshot;
    let mut profiles = Vec::new();
    for member in table(snapshot.managed(Role::Pool))?.group(cluster.name()) {
        if member.id.key.namespace != cluster.id.key.namespace || member.meta.is_deleting() {
            continue;
        }
        let Some(machine_pool) = snapshot.machine_pool_of(member)? else { return Ok(Vec::new()) };
        let in_pool = |problem| Wait::blocked(format!("in the pool {}, {problem}", member.name()));
        let embedded = pool::agent_pool(member).map_err(in_pool)?;
        let live = if snapshot.shard.passes_filter(&member.meta.labels) {
            snapshot.resource(&embedded.kind, &beside(member, &embedded.name))?
        } else {
            None
        };
        let mut profile = pool::mutated(embedded, machine_pool, live).map_err(in_pool)?.body["spec"].take();
        if let Some(fields) = profile.as_object_mut() {
            fields.retain(|field, _| !NOT_IN_PROFILES.contains(&field.as_str()));
            fields.insert("name".into(), json!(embedded.azure_name(live)));
        }
        profiles.push(profile);
    }
    Ok(profiles)
}
