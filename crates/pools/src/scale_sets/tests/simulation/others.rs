//! People, mishaps, kubelets and Cluster API.

use refit_model::Run;
use serde_json::{Value, json};

use super::{Simulation, image, number, state};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};

pub const MARK: &str = "cluster.x-k8s.io/delete-machine";
pub const MANAGER: &str = "cluster.x-k8s.io/replicas-managed-by";

impl Simulation {
    pub fn play_people(&mut self, run: &mut Run) {
        let (stands, store) = (self.pool_stands(), &self.world.store);
        if !store.has(POOL_KIND, "p") && run.chance(40) {
            run.note("pool made again", "p");
            self.world.add_pool(&self.world.store.now.to_string());
            return self.world.edit_pool(json!({"metadata": {"annotations": {"theirs": "kept"}}}));
        }
        let machine = run.pick_any(&store.names("Machine"));
        let rolling = |patch: Value| json!({"spec": {"strategy": {"rollingUpdate": patch}}});
        let annotate = |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {key: value}}});
        let (kind, name, patch) = match (run.below(300), machine.as_deref()) {
            (0..9, _) => ("MachinePool", "p", json!({"spec": {"replicas": run.below(6)}})),
            (9..17, _) if stands => {
                let image = run.pick(&["old", "new", "newer", "broken"]);
                (POOL_KIND, "p", json!({"spec": {"template": {"image": {"id": image}}}}))
            }
            (17..20, _) if stands => {
                let (surge, unavailable) = run.pick(&[(1, 0), (2, 0), (0, 1), (1, 1), (0, 2)]);
                (POOL_KIND, "p", rolling(json!({"maxSurge": surge, "maxUnavailable": unavailable})))
            }
            (20..24, _) if stands => {
                (POOL_KIND, "p", rolling(json!({"deletePolicy": run.pick(&["Oldest", "Newest", "Random"])})))
            }
            (24..30, _) if stands => {
                let (tag, value) = (run.pick(&["a", "b"]), run.pick(&[None, Some("1"), Some("2")]));
                (POOL_KIND, "p", json!({"spec": {"additionalTags": {tag: value}}}))
            }
            (30, _) => ("Secret", "boot", json!({"data": {"value": run.pick(&["b2xk", "bmV3"])}})),
            (31, Some(machine)) => ("Machine", machine, annotate(MARK, Some(""))),
            (32, _) => ("Cluster", "c", json!({"spec": {"paused": true}})),
            (33..35, _) => ("Identity", "i", json!({"spec": {"allowedNamespaces": null}})),
            (35, _) => ("MachinePool", "p", annotate(MANAGER, Some("autoscaler"))),
            (36..39, Some(machine)) => return self.delete("Machine", machine, run),
            (39, _) => return self.delete(POOL_KIND, "p", run),
            (40..80, _) if self.is_paused() => ("Cluster", "c", json!({"spec": {"paused": false}})),
            (80..120, _) if !self.is_allowed() => {
                ("Identity", "i", json!({"spec": {"allowedNamespaces": {}}}))
            }
            (120..140, _) if self.is_autoscaled() => ("MachinePool", "p", annotate(MANAGER, None)),
            _ => return,
        };
        run.note("edit", format_args!("{kind} {name} {patch}"));
        self.world.edit(kind, name, patch);
    }

    pub fn play_mishaps(&mut self, run: &mut Run) {
        let is_idle = state(&self.world.set) == "Succeeded";
        let running =
            self.world.vms.iter().filter(|(_, vm)| state(vm) == "Succeeded").map(|(number, _)| *number);
        let what = match (run.below(300), run.pick_any(&running.collect::<Vec<_>>())) {
            (0..16, Some(vm)) if self.world.store.has("Node", &format!("p-{vm}")) => {
                self.world.set_ready(vm, false);
                format!("the Node of {vm} is not ready")
            }
            (16, Some(vm)) => {
                self.world.set_state(vm, "Failed");
                format!("VM {vm} fails")
            }
            (17..20, Some(vm)) if self.delete_vm(vm) => format!("someone deletes VM {vm}"),
            (20, _) if run.chance(30) && self.delete_set() => "someone deletes the scale set".to_owned(),
            (21..24, _) if is_idle => {
                (self.world.set["tags"]["theirs"], self.azure.has_foreign_tag) = (json!("kept"), true);
                self.touch_set();
                "someone tags the scale set".to_owned()
            }
            (24..50, _) if is_idle && self.is_autoscaled() && self.capacity() < 5 => {
                self.world.set["sku"]["capacity"] = json!(self.capacity() + 1);
                self.provision(run);
                "the autoscaler adds a VM".to_owned()
            }
            (50..52, _) => {
                self.azure.throttled_until = run.within(90);
                format!("Azure throttles until {}", self.azure.throttled_until)
            }
            (52, _) => {
                self.azure.slow_until = run.within(240);
                format!("Azure is slow until {}", self.azure.slow_until)
            }
            _ => return,
        };
        run.note("mishap", what);
    }

    pub fn play_kubelets(&mut self, run: &mut Run) {
        let vms = self
            .world
            .vms
            .iter()
            .map(|(&number, vm)| (number, state(vm) == "Succeeded", image(vm) != "broken"));
        for (number, runs, works) in vms.collect::<Vec<_>>() {
            let has_node = self.world.store.has("Node", &format!("p-{number}"));
            let is_due = !has_node || self.is_ready(number) != works;
            if runs && is_due && run.soon(if has_node { 12 } else { 40 }) {
                run.note("kubelet reports", format_args!("{number} ready: {works}"));
                self.world.add_node(number, works);
            }
        }
        for name in self.world.store.names("Node") {
            if !self.world.vms.contains_key(&number(&name)) && run.soon(50) {
                self.delete("Node", &name, run);
            }
        }
    }

    /// With the garbage collector.
    pub fn play_cluster_api(&mut self, run: &mut Run) {
        if self.is_paused() {
            return;
        }
        for name in self.world.store.names(CHILD_KIND) {
            let store = &mut self.world.store;
            let mut owners =
                store.get(CHILD_KIND, &name)["metadata"]["ownerReferences"].as_array().unwrap().clone();
            let (has_machine, is_adopted) = (store.has("Machine", &name), owners.len() > 1);
            if !is_adopted && !has_machine && !store.is_deleting(CHILD_KIND, &name) && run.soon(60) {
                run.note("Machine made", &name);
                store.edit("Machine", &name, &json!({"metadata": {"finalizers": ["drain"]}}));
                owners.push(json!({"kind": "Machine", "name": name}));
                store.edit(CHILD_KIND, &name, &json!({"metadata": {"ownerReferences": owners}}));
                self.removed.retain(|removed| *removed != number(&name));
            } else if is_adopted && store.is_deleting("Machine", &name) && run.soon(40) {
                self.delete(CHILD_KIND, &name, run);
            }
        }
        for name in self.world.store.names("Machine") {
            let is_alone = self.world.get(CHILD_KIND, &name)["metadata"]["ownerReferences"][1].is_null();
            if is_alone && run.soon(50) {
                run.note("Machine gone", &name);
                self.world.remove("Machine", &name);
            } else if !self.world.store.has(POOL_KIND, "p") {
                self.delete("Machine", &name, run);
            }
        }
    }

    fn delete(&mut self, kind: &str, name: &str, run: &mut Run) {
        if self.world.store.has(kind, name) && !self.world.store.is_deleting(kind, name) {
            run.note("deleted", format_args!("{kind} {name}"));
            self.world.store.delete(kind, name);
        }
    }
}
