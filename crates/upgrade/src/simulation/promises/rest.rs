//! Promises 3, 4 and 6: what must hold when nothing moves any more.

use serde_json::Value;

use super::marks::{CORDONED_BY, MARKS};
use super::objects::{
    by_uid, has, has_ended, is_at_work, is_control_plane, is_deleting, is_down, is_ready, kubelet, message,
    name, needs_repair, node_name, node_uid, phase, text, uid,
};
use super::{Checker, Verdict, keep};
use crate::fixtures::{NEW, Shelves};

const PAUSED: &str = "cluster.x-k8s.io/paused";
const PROBLEM: &str = "refit.dev/problem";
const GROUPS: [(&str, &str); 2] = [
    ("MachineDeployment", "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed"),
    ("KubeadmControlPlane", "controlplane.clusters.x-k8s.io/in-place-upgrade-needed"),
];

/// Each object is at its goal or names a cause, and Refit has left nothing behind.
pub fn all_is_explained(checker: &Checker, now: &Shelves) -> Verdict {
    nothing_is_left(checker, now)?;
    for update in now.all("NodeUpdate") {
        let says =
            || format!("the NodeUpdate {} rests at {}: {}", name(update), phase(update), message(update));
        let node = by_uid(now, "Node", node_uid(update));
        let waits = match phase(update) {
            "Staged" | "Unhealthy" if !is_at_work(update) => true,
            "Pending" | "Staged" => !is_ready(node) || has(now.get("Cluster", "edge"), PAUSED),
            _ => false,
        };
        keep(6, (has_ended(update) || waits) && !is_deleting(update) && !message(update).is_empty(), says)?;
        let advises = ["repair or replace", "cannot go back"].iter().any(|it| message(update).contains(it));
        keep(3, !needs_repair(update) || advises, says)?;
    }
    for upgrade in now.all("ClusterUpgrade") {
        keep(6, is_explained(upgrade, now), || {
            format!("the ClusterUpgrade {} rests at {}: {}", name(upgrade), phase(upgrade), message(upgrade))
        })?;
    }
    for (kind, request) in GROUPS {
        for group in now.all(kind).filter(|group| has(group, request)) {
            let paused =
                has(group, PAUSED) || now.all("Cluster").chain(now.all("Machine")).any(|it| has(it, PAUSED));
            let waits_for_node = now.all("NodeUpdate").any(is_at_work);
            keep(6, has(group, PROBLEM) || paused || waits_for_node, || {
                format!("the {kind} rests, and names no cause")
            })?;
        }
    }
    Ok(())
}

fn is_explained(upgrade: &Value, now: &Shelves) -> bool {
    let says = |words: &str| message(upgrade).contains(words);
    let names_a_cause = || {
        now.all("Node").any(|node| says(name(node)))
            || says(&format!("the API server already runs {}", text(&now.get("Server", "api")["version"])))
            || now.all("ClusterUpgrade").any(|other| says(&format!("ClusterUpgrade {}", name(other))))
    };
    let own =
        || now.all("NodeUpdate").filter(|it| it["metadata"]["ownerReferences"][0]["uid"] == uid(upgrade));
    match phase(upgrade) {
        // The patch releases in use sort as text.
        "Succeeded" => now.all("Node").all(|node| kubelet(node) >= text(&upgrade["spec"]["version"])),
        "Paused" => has(upgrade, "refit.dev/paused") || upgrade["status"]["awaitsPromotion"] == true,
        "Aborted" => has(upgrade, "refit.dev/aborted"),
        "RolledBack" => {
            let is_back = |update: &Value| {
                let node = by_uid(now, "Node", node_uid(update));
                phase(update) != "Succeeded"
                    || is_control_plane(node)
                    || update["status"]["fromVersion"] == kubelet(node)
            };
            let is_of_run = |update: &&Value| update["spec"]["run"] == upgrade["status"]["run"]["id"];
            has(upgrade, "refit.dev/rollback") && own().filter(is_of_run).all(is_back)
        }
        "Waiting" | "Blocked" | "Halted" | "Refused" => names_a_cause(),
        // A node that went away between its start and its first step is waited for.
        _ => own().any(|update| is_at_work(update) && message(upgrade).contains(node_name(update))),
    }
}

fn nothing_is_left(checker: &Checker, now: &Shelves) -> Verdict {
    for node in now.all("Node").filter(|node| has(node, CORDONED_BY)) {
        let update = by_uid(now, "NodeUpdate", text(&node["metadata"]["annotations"][CORDONED_BY]));
        keep(4, needs_repair(update), || format!("Refit's cordon is left on {}", name(node)))?;
    }
    let running = now
        .all("AgentPod")
        .filter(|pod| !checker.overlooked.contains(uid(pod)))
        .chain(now.all("Job").filter(|job| job["status"].is_null()))
        .next();
    keep(4, running.is_none(), || format!("{} is left", running.map_or("", name)))?;

    let asks =
        GROUPS.iter().any(|(kind, request)| now.all(kind).any(|it| has(it, request) || has(it, PAUSED)));
    let paused = has(now.get("Cluster", "edge"), PAUSED);
    for (kind, mark, _) in MARKS {
        for object in now.all(kind).filter(|object| checker.is_refits(object, mark)) {
            let needed = match kind {
                "Node" => true,
                "Machine" => now
                    .all("NodeUpdate")
                    .any(|it| it["spec"]["clusterRef"]["machine"] == name(object) && !has_ended(it)),
                "MachineDeployment" => asks || paused || has(object, PROBLEM),
                _ => asks || paused,
            };
            keep(4, needed, || format!("Refit's {mark} is left on the {kind} {}", name(object)))?;
        }
    }
    Ok(())
}

pub fn goal_is_reached(checker: &Checker, now: &Shelves, target: &str) -> Verdict {
    let has_upgrade = now.all("ClusterUpgrade").next().is_some();
    for node in now.all("Node") {
        let wanted = if is_control_plane(node) && !has_upgrade { NEW } else { target };
        keep(6, kubelet(node) == wanted && !is_down(node), || {
            format!("after the repairs, {} is at {}, and down: {}", name(node), kubelet(node), is_down(node))
        })?;
    }
    for upgrade in now.all("ClusterUpgrade") {
        keep(6, phase(upgrade) == "Succeeded", || format!("after the repairs: {}", message(upgrade)))?;
    }
    for machine in now.all("Machine") {
        let node = now.get("Node", text(&machine["status"]["nodeRef"]["name"]));
        let updating = has(machine, "in-place-updates.internal.cluster.x-k8s.io/update-in-progress");
        keep(6, machine["spec"]["version"] == kubelet(node) && !updating, || {
            format!("after the repairs, the Machine {} is not recorded as upgraded", name(machine))
        })?;
    }
    let eks = ["Admission", "MachineDeploymentUpgrade", "ControlPlaneUpgrade", "NodeUpgrade"];
    let left = eks.iter().flat_map(|kind| now.all(kind)).next();
    keep(6, left.is_none(), || format!("after the repairs, {} is left", left.map_or("", name)))?;
    for (kind, mark, _) in MARKS {
        let marked = now.all(kind).find(|object| checker.is_refits(object, mark));
        keep(4, marked.is_none(), || format!("after the repairs, Refit's {mark} is left on a {kind}"))?;
    }
    Ok(())
}
