use refit_api::UpgradePolicy;
use refit_protocol::Version;
use refit_runtime::{Cached, Full, Key, Table};

use crate::plan::{dropped_labels, pacing};
use crate::words;

/// The narrowest policy for a MachineDeployment's machines, or with `None` for a cluster's others.
///
/// A doubt is an error, because the defaults could fetch from the wrong place or evict the wrong pods.
pub fn choose_policy<'a>(
    policies: &'a Table<Full<UpgradePolicy>>,
    cluster: &'a Key,
    deployment: Option<&str>,
    version: &Version,
) -> Result<Option<&'a Cached<Full<UpgradePolicy>>>, String> {
    if let Some((key, cause)) =
        policies.unreadable().iter().find(|(key, _)| key.namespace == cluster.namespace)
    {
        return Err(format!("the UpgradePolicy {} cannot be read ({cause}); correct or delete it", key.name));
    }
    let fits = |wanted: &Option<String>, actual| wanted.is_none() || wanted.as_deref() == actual;
    let fitting: Vec<_> = policies
        .in_namespace(&cluster.namespace)
        .filter(|it| it.covers(version))
        .filter(|it| {
            fits(&it.spec.cluster_name, Some(&cluster.name)) && fits(&it.spec.machine_deployment, deployment)
        })
        .collect();
    let narrowness = |it: &UpgradePolicy| {
        (it.is_for_one_command(), it.spec.machine_deployment.is_some(), it.spec.cluster_name.is_some())
    };
    let narrowest = fitting.iter().map(|policy| narrowness(policy)).max();
    match &fitting.into_iter().filter(|policy| Some(narrowness(policy)) == narrowest).collect::<Vec<_>>()[..]
    {
        [] => Ok(None),
        [only] => match pacing::check(&only.spec.pacing, &only.spec.procedure)
            .and(dropped_labels::check(&only.view.0))
        {
            Ok(()) => Ok(Some(only)),
            Err(mistake) => Err(format!("the UpgradePolicy {} is not valid: {mistake}", only.name())),
        },
        several => Err(format!(
            "the UpgradePolicies {} apply equally; delete one, or narrow it with clusterName or machineDeployment",
            words::some_of(several.iter().map(|policy| policy.name()))
        )),
    }
}
