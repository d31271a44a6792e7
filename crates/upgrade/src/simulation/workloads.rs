//! Kubernetes' own part: three pods under a budget, the Eviction API, Jobs and garbage collection.

use serde_json::{Value, json};

use super::plot::one_in;
use super::promises::Verdict;
use super::run::Simulation;
use crate::fixtures::{OWN_NAMESPACE, World, budget, pod, with};
use crate::observe::evictions::{Answer, Eviction};

/// A replacement has the name of the pod that it replaces, as in a `StatefulSet`.
const PODS: [&str; 3] = ["web-0", "web-1", "web-2"];
const OWNED: [&str; 6] =
    ["NodeUpdate", "AgentPod", "Job", "NodeUpgrade", "MachineDeploymentUpgrade", "ControlPlaneUpgrade"];

enum Chore {
    Schedule(&'static str),
    CountPods(Value),
    EndJob(String),
    Collect(&'static str, String),
}

pub fn deploy(world: &mut World) {
    for (name, node) in PODS.into_iter().zip(["w1", "w2", "w1"]) {
        world.add("Pod", pod(name, "web", node));
    }
    world.add("CronJob", json!({"metadata": {"namespace": OWN_NAMESPACE, "name": "hook"}}));
    let spec = json!({"spec": {"minAvailable": 2}, "status": {"observedGeneration": i32::MAX}});
    world.add("Budget", with(budget("web", 1), &spec));
}

pub fn evict(world: &mut World, Eviction { pod, budget_version }: &Eviction) -> Answer {
    let uid = &world.get("Pod", &pod.key.name)["metadata"]["uid"];
    let allowed = world.get("Budget", "web")["status"]["disruptionsAllowed"].as_u64().unwrap();
    if uid.is_null() {
        Answer::Accepted
    } else if *uid != pod.uid {
        Answer::Refused { at: world.now, message: "another pod has that name".into() }
    } else if allowed == 0 {
        Answer::OverBudget(budget_version.clone().unwrap_or_default())
    } else {
        world.patch("Budget", "web", &json!({"status": {"disruptionsAllowed": allowed - 1}}));
        world.delete("Pod", &pod.key.name);
        Answer::Accepted
    }
}

impl Simulation {
    pub fn move_kubernetes(&mut self) -> bool {
        let chores = self.chores();
        match self.rng.choice(chores) {
            Some(Chore::Schedule(name)) => {
                let node = self.rng.choice(self.open_nodes()).unwrap();
                self.world.add("Pod", pod(name, "web", &node));
                self.tell(format!("  {name} starts on {node}"));
            }
            Some(Chore::CountPods(status)) => self.world.patch("Budget", "web", &json!({"status": status})),
            Some(Chore::EndJob(name)) => {
                let end = if self.stormy && one_in(&mut self.rng, 8) { "Failed" } else { "Complete" };
                self.world.set_status(
                    "Job",
                    &name,
                    &json!({"conditions": [{"type": end, "status": "True"}]}),
                );
                self.tell(format!("  {name} is {end}"));
            }
            Some(Chore::Collect(kind, name)) => {
                self.world.delete(kind, &name);
                self.tell(format!("  the {kind} {name} is collected"));
            }
            None => return false,
        }
        true
    }

    fn chores(&self) -> Vec<Chore> {
        let world = &self.world;
        let name_of = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
        let missing = PODS.into_iter().filter(|name| world.get("Pod", name).is_null());
        let mut chores: Vec<_> =
            missing.filter(|_| !self.open_nodes().is_empty()).map(Chore::Schedule).collect();

        let (budget, healthy) = (world.get("Budget", "web"), world.all("Pod").count() as u64);
        let desired = budget["spec"]["minAvailable"].as_u64().unwrap();
        let counts = [
            ("currentHealthy", healthy),
            ("desiredHealthy", desired),
            ("disruptionsAllowed", healthy.saturating_sub(desired)),
        ];
        if counts.iter().any(|(field, count)| budget["status"][field] != *count) {
            chores.push(Chore::CountPods(counts.into_iter().collect()));
        }
        chores.extend(world.all("Job").filter(|job| job["status"].is_null()).map(name_of).map(Chore::EndJob));

        let is_orphan = |object: &&Value| {
            let (metadata, owner) = (&object["metadata"], &object["metadata"]["ownerReferences"][0]);
            let named = owner["kind"].as_str().zip(owner["name"].as_str());
            named.is_some_and(|(kind, name)| world.get(kind, name)["metadata"]["uid"] != owner["uid"])
                && metadata["deletionTimestamp"].is_null()
        };
        for kind in OWNED {
            chores.extend(world.all(kind).filter(is_orphan).map(|it| Chore::Collect(kind, name_of(it))));
        }
        chores
    }

    /// The pods start again on one node, so that the next round would prefer another.
    pub fn crowd(&mut self, node: &str) -> Verdict {
        if self.open_nodes().iter().any(|open| open == node) {
            for name in self.world.names("Pod") {
                self.world.delete("Pod", &name);
                self.world.add("Pod", pod(&name, "web", node));
            }
            self.tell(format!("  the pods start again on {node}"));
        }
        self.check(None)
    }

    fn open_nodes(&self) -> Vec<String> {
        self.world.nodes_that(|node| node.ready && !node.cordoned)
    }
}
