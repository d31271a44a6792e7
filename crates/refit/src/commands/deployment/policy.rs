//! The command's flags reach the controllers as an UpgradePolicy, for that one version.

use anyhow::{Context, Result, anyhow};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::{ClusterUpgradeSpec, UpgradePolicy, UpgradePolicySpec, names};
use refit_cluster_api::MachineDeployment;
use refit_protocol::Version;
use refit_runtime::{Cached, Key, Scope};
use refit_upgrade::choose_policy;
use refit_upgrade::triggers::eks_anywhere::names::WORKERS_NEED_UPGRADE;

use crate::args::Goal;
use crate::commands::rerun::{Rerun, carry_over};
use crate::connection::{Connection, delete};
use crate::objects::table_of;

pub struct Policy {
    key: Key,
    /// The policy that applies without flags.
    pub base: Option<String>,
    pub spec: UpgradePolicySpec,
    pub version: Version,
    has_flags: bool,
    /// Left by an earlier run.
    pub exists: bool,
    /// Set if that run is unfinished.
    pub rerun: Option<Rerun>,
}

impl Policy {
    pub async fn choose(
        connection: &Connection,
        deployment: &Cached<MachineDeployment>,
        goal: &mut Goal,
    ) -> Result<Self> {
        let version = goal
            .exact_version()
            .cloned()
            .context("--machine-deployment needs all three numbers in --to, as in v1.34.3")?;
        let key = deployment.id.key.beside(format!("{}-flags", deployment.name()));
        let mut policies = table_of::<UpgradePolicy>(connection, Scope::namespace(&key.namespace)).await?;
        let earlier = policies.remove(&key);
        if earlier.as_ref().is_some_and(|earlier| !earlier.is_for_one_command()) {
            return Err(anyhow!(
                "this command keeps its flags in the UpgradePolicy {key}; give yours another name"
            ));
        }
        let cluster = key.beside(&deployment.cluster);
        let base = choose_policy(&policies, &cluster, Some(deployment.name()), &version)
            .map_err(anyhow::Error::msg)?;
        let standing = settings(&base.map(|policy| policy.spec.clone()).unwrap_or_default(), &version);
        goal.start_from(standing.clone());
        let mut rerun = None;
        if let Some(earlier) = &earlier
            && deployment.meta.annotation(WORKERS_NEED_UPGRADE).is_some()
            && let Some(Ok(its_version)) =
                earlier.annotations().get(names::COMMAND_FLAGS).map(|it| it.parse())
        {
            rerun = Some(carry_over(goal, &settings(&earlier.spec, &its_version), &standing)?);
        }
        let asked = goal.spec(Some(&version));
        let has_flags = asked != standing;
        let spec = UpgradePolicySpec {
            cluster_name: Some(deployment.cluster.clone()),
            machine_deployment: Some(deployment.name().to_owned()),
            every: None,
            max_unavailable: asked.max_unavailable,
            pacing: asked.pacing,
            procedure: asked.procedure,
        };
        Ok(Self {
            key,
            base: base.map(|policy| policy.name().to_owned()),
            spec,
            version,
            has_flags,
            exists: earlier.is_some(),
            rerun,
        })
    }

    /// Also replaces the flags of an earlier run.
    pub async fn store(&self, connection: &Connection) -> Result<()> {
        if !self.has_flags {
            return self.withdraw(connection).await;
        }
        let mut policy = UpgradePolicy::new(&self.key.name, self.spec.clone());
        policy.annotations_mut().insert(names::COMMAND_FLAGS.into(), self.version.to_string());
        let params = PatchParams::apply(refit_runtime::FIELD_MANAGER).force();
        let stored = self.api(connection).patch(&self.key.name, &params, &Patch::Apply(policy)).await;
        stored.map(drop).map_err(|error| connection.failure("store the flags in an UpgradePolicy", &error))
    }

    pub async fn withdraw(&self, connection: &Connection) -> Result<()> {
        let deleted = delete(&self.api(connection), &self.key.name).await;
        deleted.map_err(|error| connection.failure("delete the UpgradePolicy of flags", &error))
    }

    fn api(&self, connection: &Connection) -> Api<UpgradePolicy> {
        Api::namespaced(connection.client.clone(), &self.key.namespace)
    }
}

fn settings(policy: &UpgradePolicySpec, version: &Version) -> ClusterUpgradeSpec {
    ClusterUpgradeSpec {
        max_unavailable: policy.max_unavailable,
        pacing: policy.pacing.clone(),
        procedure: policy.procedure.clone(),
        ..ClusterUpgradeSpec::to(version.clone())
    }
}
