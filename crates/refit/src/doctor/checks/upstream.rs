//! Whether the controllers that Refit stands in for have stopped, and only those.

use refit_pools::capz::{ASO_GATE, SCALE_SET_GATE};
use refit_upgrade::words::{count, some_of};

use super::{Verdict, or_ok};
use crate::args::Controllers;
use crate::doctor::Finding;
use crate::doctor::facts::Facts;
use crate::doctor::manager::Manager;

/// One of CAPZ's feature gates, both of which are on by default.
pub struct Gate {
    name: &'static str,
    replaced_by: Controllers,
    /// The kinds that stop with it.
    pub replaced: &'static [&'static str],
    pub not_replaced: &'static [&'static str],
    /// Parts of the names of the webhooks that then refuse writes.
    webhooks: &'static [&'static str],
}

pub const CAPZ_GATES: [Gate; 2] = [
    Gate {
        name: ASO_GATE,
        replaced_by: Controllers::AsoPools,
        replaced: &["AzureASOManagedCluster", "AzureASOManagedControlPlane", "AzureASOManagedMachinePool"],
        not_replaced: &[],
        webhooks: &["validation.azureasomanaged"],
    },
    Gate {
        name: SCALE_SET_GATE,
        replaced_by: Controllers::ScaleSetPools,
        replaced: &["AzureMachinePool"],
        not_replaced: &["AzureManagedCluster", "AzureManagedControlPlane", "AzureManagedMachinePool"],
        webhooks: &[".azuremachinepool.", "azuremachinepoolmachine."],
    },
];

impl Gate {
    fn is_on(&self, capz: &Manager) -> bool {
        capz.gate(self.name) != Some(false)
    }
}

fn capz(facts: &Facts) -> Result<Vec<&Manager>, &str> {
    Ok(facts.provider("infrastructure-azure")?.into_iter().filter(|it| it.wanted > 0).collect())
}

/// Refit keeps out of the one namespace that CAPZ is given. A `--watch-filter` does not hold CAPZ back.
fn is_confined(capz: &Manager) -> bool {
    capz.flag("--namespace").is_some()
}

pub fn rivals(facts: &Facts) -> Verdict<'_> {
    let takes_over = [Controllers::AsoPools, Controllers::ScaleSetPools, Controllers::EksAnywhere];
    let owns_classes = facts.runs(Controllers::Karpenter) && facts.karpenter_owns_classes;
    if !owns_classes && !takes_over.into_iter().any(|it| facts.runs(it)) {
        return Ok(Vec::new());
    }
    let mut findings = Vec::new();
    for gate in CAPZ_GATES.iter().filter(|gate| facts.runs(gate.replaced_by)) {
        for capz in capz(facts)?.into_iter().filter(|it| gate.is_on(it) && !is_confined(it)) {
            findings.push(Finding::failure(
                format!(
                    "{} still runs {}, so {} writes nothing",
                    capz.key,
                    some_of(gate.replaced),
                    gate.replaced_by.name()
                ),
                format!(
                    "put {}=false in its --feature-gates; --watch-filter does not keep CAPZ away",
                    gate.name
                ),
            ));
        }
    }
    let is_anywhere = |it: &&Manager| it.key.name == "eksa-controller-manager" && it.wanted > 0;
    if let Some(manager) =
        facts.managers.get()?.iter().find(is_anywhere).filter(|_| facts.runs(Controllers::EksAnywhere))
    {
        findings.push(Finding::warning(
            format!(
                "{} runs, and would fight eks-anywhere unless it was built without its upgrade reconcilers",
                manager.key
            ),
            "with an unmodified EKS Anywhere, take eks-anywhere out of --controllers",
        ));
    }
    if owns_classes && *facts.karpenter_is_leading.get()? {
        findings.push(Finding::warning(
            "Karpenter holds its Lease, and would fight over each class's status unless it was built without those controllers",
            "with an unmodified Karpenter, use --karpenter-mode beside",
        ));
    }
    Ok(or_ok(findings, "no controller that Refit stands in for was found running"))
}

pub fn stopped_by_gates(facts: &Facts) -> Verdict<'_> {
    if !CAPZ_GATES.iter().any(|gate| facts.runs(gate.replaced_by)) {
        return Ok(Vec::new());
    }
    let (counts, managers, mut findings) = (facts.capz_objects.get()?, capz(facts)?, Vec::new());
    for gate in CAPZ_GATES.iter().filter(|_| !managers.is_empty()) {
        let (name, is_replaced) = (gate.name, facts.runs(gate.replaced_by));
        let is_off = !managers.iter().any(|it| gate.is_on(it));
        let left = gate.not_replaced.iter().chain(gate.replaced.iter().filter(|_| !is_replaced));
        let left = some_of(
            left.filter_map(|kind| Some(count(counts.get(kind).copied().filter(|&it| it > 0)?, kind))),
        );
        let advice =
            format!("keep CAPZ's gate {name} on, and move Refit's pools to another management cluster");
        if !left.is_empty() && is_off {
            findings
                .push(Finding::failure(format!("with CAPZ's gate {name} off, nothing runs {left}"), advice));
        } else if !left.is_empty() && is_replaced && !managers.iter().all(|it| is_confined(it)) {
            findings.push(Finding::warning(
                format!("turning CAPZ's gate {name} off would also stop {left}"),
                advice,
            ));
        }
        if is_off && name == SCALE_SET_GATE && facts.flexible_pools > 0 {
            findings.push(Finding::warning(
                format!(
                    "with its gate {name} off, CAPZ leaves enableVmssFlexNodes out of new control planes' azure.json, \
                     and the cloud provider needs it for {}",
                    count(facts.flexible_pools, "Flexible pool")
                ),
                "give those control planes a cloud config of your own, as docs/scale-set-pools.md shows",
            ));
        }
        let webhooks =
            facts.webhooks.get()?.iter().filter(|it| gate.webhooks.iter().any(|part| it.contains(part)));
        let webhooks = some_of(webhooks);
        if is_off && is_replaced && !webhooks.is_empty() {
            findings.push(Finding::failure(
                format!("with CAPZ's gate {name} off, these webhooks refuse writes: {webhooks}"),
                "save those entries of CAPZ's webhook configurations, and remove them",
            ));
        }
    }
    Ok(or_ok(findings, "no object here would be left without a controller"))
}
