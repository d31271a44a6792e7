//! The promises, judged from the world's own JSON. Nothing here calls the planner or its views.

use refit_model::{Delivery, Run};
use serde_json::Value;

use super::{AGENT_POOL, AGENT_POOLS, Apply, GROUP, MOST_NODES, POOL, RESOURCES, Simulation};

const POLICY: &str = "serviceoperator.azure.com/reconcile-policy";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Unpaused,
    Replicas(u64),
    /// Of an object that the pool may embed.
    Unwanted(String),
    NoNode(String),
}

fn listed(pool: &Value) -> Vec<&str> {
    let ids = pool["spec"]["providerIDList"].as_array().into_iter().flatten();
    ids.map(|id| id.as_str().unwrap().trim_start_matches("azure:///")).collect()
}

impl Simulation {
    pub fn is_paused(&self) -> bool {
        self.world.get("Cluster", "c")["spec"]["paused"] == true
    }

    pub fn is_foreign(&self, kind: &str, name: &str) -> bool {
        self.world.get(kind, name)["metadata"]["ownerReferences"][0]["name"] == "other"
    }

    /// The spec of the agent pool in `spec.resources`.
    pub fn embedded(&self) -> &Value {
        &self.world.pool()["spec"]["resources"][0]["spec"]
    }

    pub fn live(&self) -> &Value {
        self.world.get(AGENT_POOL, self.embedded()["azureName"].as_str().unwrap_or_default())
    }

    fn embeds(&self, name: &str) -> bool {
        let mut resources = self.world.pool()["spec"]["resources"].as_array().into_iter().flatten();
        resources.any(|it| it["metadata"]["name"] == name)
    }

    fn replicas(&self) -> u64 {
        self.world.get("MachinePool", "p")["spec"]["replicas"].as_u64().unwrap()
    }

    pub fn check_state(&mut self, run: &mut Run) {
        let (store, pool) = (&self.world.store, self.world.pool());
        let mut facts = vec![Fact::Replicas(self.replicas())];
        facts.extend((!self.is_paused()).then_some(Fact::Unpaused));
        let unwanted =
            RESOURCES.iter().filter(|(_, name)| store.is_deleting(POOL, "p") || !self.embeds(name));
        facts.extend(unwanted.map(|(_, name)| Fact::Unwanted((*name).to_owned())));
        let nodes =
            AGENT_POOLS.iter().flat_map(|pool| (0..MOST_NODES).map(move |place| format!("{pool}{place}")));
        facts.extend(nodes.filter(|node| !store.has("Node", node)).map(Fact::NoNode));
        self.facts.sample(store.now, facts);

        let keeps_annotation = pool.is_null() || pool["metadata"]["annotations"]["theirs"] == "kept";
        run.require(4, keeps_annotation, "someone else's annotation is gone");
        let is_harmed = self.is_foreign(GROUP, "g") && store.is_deleting(GROUP, "g");
        run.require(4, !is_harmed, "another pool's object is deleted");
    }

    pub fn judge_pruning(&self, kind: &str, name: &str, delivery: Delivery, run: &mut Run) {
        run.note("pruned", name);
        let watched = |fact| self.facts.held(&fact, delivery.horizon);
        run.require(5, watched(Fact::Unpaused), "an object is deleted during a pause");
        run.require(5, watched(Fact::Unwanted(name.into())), format_args!("the embedded {kind} is deleted"));
    }

    pub fn judge_apply(&self, apply: &Apply, delivery: Delivery, run: &mut Run) {
        let watched = |fact| self.facts.held(&fact, delivery.horizon);
        let spec = &apply.object["spec"];
        if *spec != self.world.get(apply.kind.name(), &apply.key.name)["spec"] {
            run.require(5, watched(Fact::Unpaused), "a spec is changed during a pause");
            let is_asked = spec["count"].as_u64().is_none_or(|count| watched(Fact::Replicas(count)));
            run.require(5, is_asked, "an agent pool gets a size that its MachinePool never had");
        }
    }

    /// Cluster API deletes the Nodes that a ready pool does not list.
    pub fn judge_list(&self, before: &Value, delivery: Delivery, run: &mut Run) {
        let after = self.world.pool();
        for node in
            listed(before).into_iter().filter(|node| !after.is_null() && !listed(after).contains(node))
        {
            run.note("Node unlisted", node);
            let is_gone = self.facts.held(&Fact::NoNode(node.into()), delivery.horizon);
            run.require(
                5,
                is_gone || after["status"]["ready"] != true,
                format_args!("the Node {node} leaves the list"),
            );
        }
    }

    pub fn check_end(&self, run: &mut Run) {
        let (world, pool) = (&self.world, self.world.pool());
        let annotations = &pool["metadata"]["annotations"];
        let mut require =
            |holds, what: &str| run.require(6, holds, format_args!("{what}; it has {annotations}"));
        let own = RESOURCES
            .into_iter()
            .filter(|(kind, name)| world.store.has(kind, name) && !self.is_foreign(kind, name));
        let skips =
            |&(kind, name): &(&str, &str)| world.get(kind, name)["metadata"]["annotations"][POLICY] == "skip";
        let is_named = annotations["refit.dev/problem"].is_string();
        let is_taken = self.embeds("g") && self.is_foreign(GROUP, "g");
        if pool.is_null() {
            return require(own.count() == 0, "objects outlive their pool");
        } else if is_taken {
            return require(is_named, "a name that is taken is not reported");
        } else if self.is_paused() {
            require(own.filter(|(_, name)| self.embeds(name)).all(|it| skips(&it)), "ASO is not paused");
            return require(
                annotations["clusterctl.cluster.x-k8s.io/block-move"].is_null(),
                "it blocks a move",
            );
        }
        require(!world.store.is_deleting(POOL, "p"), "the pool's deletion is stuck");
        if self.embedded()["count"] == 99 {
            return require(is_named, "a bad edit is not reported");
        }
        for it @ (_, name) in own {
            require(
                self.embeds(name) || self.unknowable.iter().any(|it| it == name),
                "an object is left over",
            );
            require(!self.embeds(name) || !skips(&it), "ASO is still paused");
        }
        require(world.store.has(GROUP, "g") || !self.embeds("g"), "an object is missing");
        require(self.live()["status"]["count"] == self.replicas(), "the size is not the replicas");
        require(listed(pool) == world.store.names("Node"), "the list is not the Nodes");
        require(pool["status"]["ready"] == true && !is_named, "the pool is not ready");
    }
}
