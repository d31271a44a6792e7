//! Pausing the health checks that would take a restarting node for a broken one.

use kube::core::{Selector, SelectorExt};
use refit_cluster_api::{Machine, MachineHealthCheck, names as capi};
use refit_runtime::{Cached, Key};
use serde_json::json;

use super::EksAnywhereState;
use super::names::{PAUSED_FOR, Role};
use crate::observe::{Kind, Write};
use refit_runtime::Kind as _;

pub fn holders(check: &MachineHealthCheck) -> impl Iterator<Item = &str> {
    check.meta.annotation(PAUSED_FOR).unwrap_or_default().split(',').filter(|holder| !holder.is_empty())
}

pub fn covering<'a>(
    eks: &'a EksAnywhereState,
    namespace: &'a str,
    machines: &'a [&Cached<Machine>],
) -> impl Iterator<Item = &'a Cached<MachineHealthCheck>> {
    eks.health_checks.in_namespace(namespace).filter(|check| {
        let Ok(selector) = Selector::try_from(check.selector.clone()) else { return false };
        machines
            .iter()
            .any(|machine| machine.cluster == check.cluster && selector.matches(&machine.meta.labels))
    })
}

/// A check that someone else has paused is left as it is, now and afterwards.
pub fn pause(role: Role, group: &Key, machines: &[&Cached<Machine>], eks: &EksAnywhereState) -> Vec<Write> {
    let holder = role.holder(&group.name);
    let pause = |check: &Cached<MachineHealthCheck>| {
        let others: Vec<_> = holders(check).filter(|other| *other != holder).collect();
        let holds = holders(check).any(|other| other == holder);
        if check.meta.is_paused() && (holds || others.is_empty()) {
            return None;
        }
        let marks = json!({capi::PAUSED: "true", PAUSED_FOR: ([others, vec![&holder]].concat().join(","))});
        Some(Kind::MachineHealthCheck.annotate(&check.id, "pause", &marks))
    };
    covering(eks, &group.namespace, machines).filter_map(pause).collect()
}

/// The last group to let go of a check resumes it.
pub fn resume(role: Role, group: &Key, eks: &EksAnywhereState) -> Vec<Write> {
    let holder = role.holder(&group.name);
    let held = eks
        .health_checks
        .in_namespace(&group.namespace)
        .filter(|check| holders(check).any(|it| it == holder));
    held.map(|check| {
        let marks = match &holders(check).filter(|other| *other != holder).collect::<Vec<_>>()[..] {
            [] => json!({capi::PAUSED: null, PAUSED_FOR: null}),
            others => json!({PAUSED_FOR: others.join(",")}),
        };
        Kind::MachineHealthCheck.annotate(&check.id, "resume", &marks)
    })
    .collect()
}
