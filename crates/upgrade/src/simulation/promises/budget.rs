//! Promise 1, and the other reasons for which no node may start.

use serde_json::{Value, json};

use super::objects::{
    by_uid, has, is_at_work, is_control_plane, is_deleting, is_down, is_open, is_ready, may_start, name,
    needs_repair, node_name, node_uid, slots, text, uid,
};
use super::{Checker, Scene, Verdict, keep};
use crate::fixtures::{Difference, Shelves};

const PAUSED: &str = "cluster.x-k8s.io/paused";

pub struct Start {
    /// As it stood then.
    budget: usize,
    /// The node was down before, or has been left to a person since.
    down_anyway: bool,
    left_to_a_person: bool,
}

impl Checker {
    pub(super) fn follow_starts(&mut self, difference: &Difference<'_>, scene: &Scene<'_>) -> Verdict {
        let &Difference { kind, old, new, .. } = difference;
        if kind == "NodeUpdate"
            && needs_repair(new)
            && let Some(start) = self.starts.get_mut(node_uid(new))
        {
            (start.down_anyway, start.left_to_a_person) = (true, true);
        }
        let is_new = |slot: &&Value| {
            slots(old).all(|it| (&it["uid"], &it["number"]) != (&slot["uid"], &slot["number"]))
        };
        for slot in slots(new).filter(is_new) {
            let update = by_uid(scene.now, "NodeUpdate", text(&slot["uid"]));
            if is_open(slot, update) {
                self.judge_start(update, slot["rollback"].is_null(), scene)?;
            }
        }
        Ok(())
    }

    fn judge_start(&mut self, update: &Value, forwards: bool, scene: &Scene<'_>) -> Verdict {
        let (seen, starting) = (&scene.basis.objects, node_name(update));
        let (node, trigger) =
            (seen.get("Node", starting), text(&update["metadata"]["labels"]["refit.dev/trigger"]));
        let owner = by_uid(seen, "ClusterUpgrade", text(&update["metadata"]["ownerReferences"][0]["uid"]));
        if forwards {
            may_go_forwards(update, owner, scene)?;
        } else if by_uid(seen, "NodeUpdate", uid(update))["status"]["failure"].is_null() {
            keep(7, update["spec"]["run"] == owner["status"]["run"]["id"], || {
                format!("{starting} is rolled back with another run")
            })?;
        }
        let budget = match trigger {
            "cluster-api" => self.hook_budget,
            "upgrade" => usize::try_from(owner["spec"]["maxUnavailable"].as_u64().unwrap()).unwrap(),
            _ => {
                let policy = seen.get("UpgradePolicy", "policy");
                usize::try_from(policy["spec"]["maxUnavailable"].as_u64().unwrap()).unwrap()
            }
        };
        let start = Start { budget, down_anyway: is_down(node), left_to_a_person: false };
        self.starts.insert(node_uid(update).to_owned(), start);

        let at_work = |node: &Value| {
            scene
                .now
                .all("NodeUpdate")
                .any(|it| node_uid(it) == uid(node) && (is_at_work(it) || may_start(it, scene.now)))
        };
        let others = || scene.now.all("Node").filter(|other| name(other) != starting);
        for other in others() {
            let alone = is_control_plane(node) || is_control_plane(other);
            keep(1, !alone || !at_work(other), || {
                format!("{starting} starts while {} is at work, and a control plane goes alone", name(other))
            })?;
            let ails =
                is_control_plane(other) && !is_ready(other) && !is_ready(seen.get("Node", name(other)));
            keep(1, !ails || !forwards, || format!("{starting} starts while {} is not Ready", name(other)))?;
        }
        // Cluster API counts the machines that it finds down.
        let counts = |other: &Value| match trigger {
            "upgrade" => !is_control_plane(other),
            "eks-anywhere" => {
                name(other).starts_with('w') && !seen.get("Machine", &format!("m-{}", name(other))).is_null()
            }
            _ => false,
        };
        let was_down =
            |other: &Value| counts(other) && is_down(other) && is_down(seen.get("Node", name(other)));
        let down: Vec<_> = others().filter(|other| at_work(other) || was_down(other)).map(name).collect();
        keep(1, is_control_plane(node) || is_down(node) || down.len() < budget, || {
            format!("{starting} starts beside {down:?}, and the budget is {budget}")
        })
    }

    /// Whatever the NodeUpdates say: the nodes that Refit has cordoned or is changing.
    pub(super) fn count_down(&self, now: &Shelves, changing: &[(&str, &str)]) -> Verdict {
        let mut taken: Vec<(&Value, &Start)> = Vec::new();
        for node in now.all("Node") {
            if self.has_cordoned(node) || changing.iter().any(|(changed, _)| *changed == name(node)) {
                let start = self.starts.get(uid(node));
                keep(1, start.is_some(), || format!("{} went down without a start", name(node)))?;
                taken.extend(start.filter(|start| !start.left_to_a_person).map(|start| (node, start)));
            }
        }
        let names = || taken.iter().map(|(node, _)| name(node)).collect::<Vec<_>>();
        keep(1, taken.len() < 2 || !taken.iter().any(|(node, _)| is_control_plane(node)), || {
            format!("Refit has {:?} down, and a control plane goes alone", names())
        })?;
        let budget = taken.iter().map(|(_, start)| start.budget).max().unwrap_or(0);
        keep(1, taken.iter().filter(|(_, start)| !start.down_anyway).count() <= budget, || {
            format!("Refit has {:?} down, and the budget is {budget}", names())
        })
    }
}

/// A pause is a budget of none.
fn may_go_forwards(update: &Value, owner: &Value, scene: &Scene<'_>) -> Verdict {
    let (seen, starting) = (&scene.basis.objects, node_name(update));
    let reference = &update["spec"]["clusterRef"];
    let machine = seen.get("Machine", text(&reference["machine"]));
    let deployment = seen
        .get("MachineDeployment", text(&machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"]));
    let by_annotation =
        update["metadata"]["labels"]["refit.dev/trigger"] == "eks-anywhere" && !deployment.is_null();
    let asks = has(deployment, "machinedeployment.clusters.x-k8s.io/in-place-upgrade-needed");
    let stopped = has(owner, "refit.dev/paused")
        || has(owner, "refit.dev/aborted")
        || (!owner.is_null()
            && [&owner["spec"]["version"], &json!("true")]
                .iter()
                .any(|it| it.is_string() && **it == owner["metadata"]["annotations"]["refit.dev/rollback"]))
        || has(seen.get("Cluster", text(&reference["name"])), PAUSED)
        || has(machine, PAUSED)
        || (by_annotation && (has(deployment, PAUSED) || !asks));
    keep(1, !stopped, || format!("{starting} starts although a user has stopped its upgrade"))?;

    let is_sibling = |other: &Value| {
        let is_own = owner.is_null() || other["metadata"]["ownerReferences"][0]["uid"] == uid(owner);
        other["spec"]["clusterRef"]["name"] == reference["name"]
            && (is_own || !by_uid(seen, "Node", node_uid(other)).is_null())
    };
    let broken = seen.all("NodeUpdate").find(|it| needs_repair(it) && !is_deleting(it) && is_sibling(it));
    keep(3, broken.is_none(), || {
        format!("{starting} starts while {} needs repair", broken.map_or("", node_name))
    })
}
