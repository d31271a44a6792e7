//! The command's flags reach the controllers as an UpgradePolicy, which lasts until the upgrade is done.

use anyhow::{Result, anyhow};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::{ClusterUpgradeSpec, UpgradePolicy, UpgradePolicySpec, names};
use refit_cluster_api::MachineDeployment;
use refit_runtime::{Key, Scope, Seen};
use refit_upgrade::choose_policy;
use refit_upgrade::json::merge_patch;
use serde_json::json;

use crate::commands::table_of;
use crate::connection::Connection;

pub struct Policy {
    key: Key,
    /// The policy that applies without flags.
    pub base: Option<String>,
    pub spec: UpgradePolicySpec,
    has_flags: bool,
}

impl Policy {
    pub async fn choose(
        connection: &Connection,
        deployment: &Seen<MachineDeployment>,
        flags: &ClusterUpgradeSpec,
    ) -> Result<Self> {
        let key = deployment.id.key.beside(format!("{}-flags", deployment.name()));
        let mut policies = table_of::<UpgradePolicy>(connection, Scope::namespace(&key.namespace)).await?;
        if policies.remove(&key).is_some_and(|earlier| !earlier.is_for_one_command()) {
            return Err(anyhow!(
                "this command keeps its flags in the UpgradePolicy {key}; give yours another name"
            ));
        }
        let cluster = key.beside(&deployment.cluster);
        let base = choose_policy(&policies, &cluster, Some(deployment.name())).map_err(anyhow::Error::msg)?;
        let standing = base.map(|policy| policy.spec.clone()).unwrap_or_default();
        let spec = with_flags(&standing, flags)?;
        let has_flags = spec != standing;
        let spec = UpgradePolicySpec {
            cluster_name: Some(deployment.cluster.clone()),
            machine_deployment: Some(deployment.name().to_owned()),
            ..spec
        };
        Ok(Self { key, base: base.map(|policy| policy.name().to_owned()), spec, has_flags })
    }

    /// Also replaces the flags of an earlier run.
    pub async fn store(&self, connection: &Connection) -> Result<()> {
        if !self.has_flags {
            return self.withdraw(connection).await;
        }
        let mut policy = UpgradePolicy::new(&self.key.name, self.spec.clone());
        policy.labels_mut().insert(names::COMMAND_FLAGS.into(), "true".into());
        let params = PatchParams::apply("refit").force();
        let stored = self.api(connection).patch(&self.key.name, &params, &Patch::Apply(policy)).await;
        stored.map(drop).map_err(|error| connection.failure("store the flags in an UpgradePolicy", &error))
    }

    pub async fn withdraw(&self, connection: &Connection) -> Result<()> {
        match self.api(connection).delete(&self.key.name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted
                .map(drop)
                .map_err(|error| connection.failure("delete the UpgradePolicy of flags", &error)),
        }
    }

    fn api(&self, connection: &Connection) -> Api<UpgradePolicy> {
        Api::namespaced(connection.client.clone(), &self.key.namespace)
    }
}

/// A flag that differs from its default wins, and the rest of the policy stands.
fn with_flags(standing: &UpgradePolicySpec, flags: &ClusterUpgradeSpec) -> Result<UpgradePolicySpec> {
    let given = UpgradePolicySpec {
        max_unavailable: flags.max_unavailable,
        procedure: flags.procedure.clone(),
        ..UpgradePolicySpec::default()
    };
    let mut spec = json!(standing);
    json_patch::merge(&mut spec, &merge_patch(&json!(UpgradePolicySpec::default()), &json!(given)));
    Ok(serde_json::from_value(spec)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flag_leaves_the_rest_of_a_policy_standing() {
        let policy = |spec| serde_json::from_value::<UpgradePolicySpec>(spec).unwrap();
        let mut flags = ClusterUpgradeSpec::to("1.34.3".parse().unwrap());
        flags.procedure.drain.force = true;
        assert_eq!(
            with_flags(&policy(json!({"source": "file:///bin", "drain": {"timeout": "1m"}})), &flags)
                .unwrap(),
            policy(json!({"source": "file:///bin", "drain": {"timeout": "1m", "force": true}}))
        );
    }
}
