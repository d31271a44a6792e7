//! Whether the cluster serves the kinds, in versions that Refit reads.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::SCHEMA_REVISION;
use refit_upgrade::words::some_of;

use super::{Verdict, or_ok};
use crate::args::Controllers::{self, AsoPools, ClusterApi, EksAnywhere, Karpenter, ScaleSetPools, Upgrade};
use crate::doctor::Finding;
use crate::doctor::facts::Facts;

/// Another project's kinds, without which some controllers idle.
struct Needed {
    by: &'static [Controllers],
    group: &'static str,
    plurals: &'static [&'static str],
    versions: &'static [&'static str],
    fix: &'static str,
}

const CAPI: Needed = Needed {
    by: &[ClusterApi, EksAnywhere, AsoPools, ScaleSetPools],
    group: "cluster.x-k8s.io",
    plurals: &["clusters", "machines"],
    versions: &["v1beta2", "v1beta1"],
    fix: "install Cluster API, or leave these controllers out",
};
const CAPZ: Needed = Needed {
    by: &[ScaleSetPools],
    group: "infrastructure.cluster.x-k8s.io",
    plurals: &["azuremachinepools", "azuremachinepoolmachines", "azureclusteridentities"],
    versions: &["v1beta1"],
    fix: "install Cluster API Provider Azure",
};
const KARPENTER: Needed = Needed {
    by: &[Karpenter],
    group: "karpenter.sh",
    plurals: &["nodeclaims"],
    versions: &["v1"],
    fix: "install Karpenter's Azure provider",
};
const NEEDED: &[Needed] = &[
    CAPI,
    Needed { by: &[EksAnywhere], plurals: &["machinedeployments", "machinesets"], ..CAPI },
    Needed { by: &[AsoPools, ScaleSetPools], plurals: &["machinepools"], ..CAPI },
    Needed {
        by: &[EksAnywhere],
        group: "anywhere.eks.amazonaws.com",
        plurals: &["machinedeploymentupgrades", "controlplaneupgrades", "nodeupgrades"],
        versions: &["v1alpha1"],
        fix: "run `refit crds --eks-anywhere | kubectl apply -f -`",
    },
    CAPZ,
    Needed {
        by: &[AsoPools],
        plurals: &["azureasomanagedclusters", "azureasomanagedcontrolplanes", "azureasomanagedmachinepools"],
        versions: &["v1beta1", "v1alpha1"],
        ..CAPZ
    },
    KARPENTER,
    Needed {
        group: "karpenter.azure.com",
        plurals: &["aksnodeclasses"],
        versions: &["v1beta1", "v1alpha2"],
        ..KARPENTER
    },
];

impl Needed {
    fn by_any(controllers: &[Controllers]) -> impl Iterator<Item = &'static Self> {
        NEEDED.iter().filter(|needed| needed.by.iter().any(|it| controllers.contains(it)))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.plurals.iter().map(|plural| format!("{plural}.{}", self.group))
    }
}

fn own_names() -> Vec<String> {
    refit_api::crds().iter().map(ResourceExt::name_any).collect()
}

pub fn crd_names(controllers: &[Controllers]) -> BTreeSet<String> {
    Needed::by_any(controllers).flat_map(Needed::names).chain(own_names()).collect()
}

pub fn own(facts: &Facts) -> Verdict<'_> {
    const APPLY: &str = "run `refit crds | kubectl apply --server-side --force-conflicts -f -`";
    if !facts.upgrades_nodes() {
        return Ok(Vec::new());
    }
    let (crds, names) = (facts.crds.get()?, own_names());
    let those = |holds: &dyn Fn(&String) -> bool| {
        Some(some_of(names.iter().filter(|name| holds(name)))).filter(|list| !list.is_empty())
    };
    let revision = |name: &String| crds.get(name).map(|crd| crd.revision);
    let is_for_command = !facts.has_operator() && facts.controllers == [Upgrade];
    let finding = if let Some(list) = those(&|name| revision(name) > Some(SCHEMA_REVISION)) {
        Finding::warning(format!("from a newer Refit: {list}"), "use that release of the command")
    } else if is_for_command && those(&|name| revision(name) < Some(SCHEMA_REVISION)).is_some() {
        Finding::ok("`refit upgrade` will install this release's kinds")
    } else if let Some(list) = those(&|name| revision(name).is_none()) {
        Finding::failure(format!("not installed: {list}"), APPLY).only_a_warning_if(!facts.has_operator())
    } else if let Some(list) = those(&|name| revision(name) < Some(SCHEMA_REVISION)) {
        Finding::failure(format!("from an older Refit, so newer fields would be dropped: {list}"), APPLY)
            .only_a_warning_if(!facts.has_operator())
    } else if let Some(list) = those(&|name| !crds[name].established) {
        Finding::failure(
            format!("not accepted by the API server: {list}"),
            "see why with `kubectl describe crd`",
        )
    } else {
        Finding::ok("Refit's kinds are installed and current")
    };
    Ok(vec![finding])
}

pub fn foreign(facts: &Facts) -> Verdict<'_> {
    if Needed::by_any(&facts.controllers).next().is_none() {
        return Ok(Vec::new());
    }
    let (crds, mut findings) = (facts.crds.get()?, Vec::new());
    for needed in Needed::by_any(&facts.controllers) {
        let (present, absent): (Vec<_>, Vec<_>) = needed.names().partition(|name| crds.contains_key(name));
        if !absent.is_empty() {
            findings
                .push(Finding::warning(format!("controllers idle without {}", some_of(absent)), needed.fix));
        }
        for name in present {
            let served = &crds[&name].served;
            if !served.iter().any(|version| needed.versions.contains(&version.as_str())) {
                findings.push(Finding::failure(
                    format!(
                        "{name} is served as {}, and Refit reads {}",
                        some_of(served),
                        some_of(needed.versions)
                    ),
                    "use releases of Refit and of that project that have a version in common",
                ));
            }
        }
    }
    Ok(or_ok(findings, "the other projects' kinds are served in versions that Refit reads"))
}
