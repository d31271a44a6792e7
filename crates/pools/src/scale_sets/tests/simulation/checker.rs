//! The promises, judged from the world's own JSON. Nothing here calls the planners or their views.
//!
//! A decision is sound if what it needs was true at some moment that its reads could show: since the oldest event that
//! its watches lacked, or for Azure in the 90 s before it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use refit_azure::{Kind, Method, Write};
use refit_model::{Delivery, Run};
use serde_json::Value;

use super::others::{MANAGER, MARK};
use super::{Simulation, count, image, number, state};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Unpaused,
    Allowed,
    Autoscaled,
    PoolDeleting,
    Replicas(usize),
    Surge(usize),
    Unavailable(usize),
    // Of a VM, in Azure.
    Exists(usize),
    Runs(usize),
    Starting(usize),
    Failed(usize),
    Lost(usize),
    // Of a VM, in Kubernetes.
    Ready(usize),
    Unready(usize),
    Outdated(usize),
    Marked(usize),
    Kept(usize),
    LetGo(usize),
}

fn surveyed(delivery: Delivery) -> Timestamp {
    delivery.planned_at - SignedDuration::from_secs(90)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Simulation {
    pub fn is_paused(&self) -> bool {
        self.world.get("Cluster", "c")["spec"]["paused"] == true
    }

    pub fn is_allowed(&self) -> bool {
        self.world.get("Identity", "i")["spec"]["allowedNamespaces"].is_object()
    }

    pub fn is_autoscaled(&self) -> bool {
        self.world.get("MachinePool", "p")["metadata"]["annotations"][MANAGER].is_string()
    }

    pub fn pool_stands(&self) -> bool {
        self.world.store.has(POOL_KIND, "p") && !self.world.store.is_deleting(POOL_KIND, "p")
    }

    pub fn is_ready(&self, number: usize) -> bool {
        self.world.get("Node", &format!("p-{number}"))["status"]["conditions"][0]["status"] == "True"
    }

    fn replicas(&self) -> usize {
        count(&self.world.get("MachinePool", "p")["spec"]["replicas"]).unwrap()
    }

    fn wanted_image(&self) -> &Value {
        &self.world.pool()["spec"]["template"]["image"]["id"]
    }

    pub fn check_state(&mut self, run: &mut Run) {
        let (store, pool, set) = (&self.world.store, self.world.pool(), &self.world.set);
        let rolling = &pool["spec"]["strategy"]["rollingUpdate"];
        let mut facts = vec![
            (Fact::Unpaused, !self.is_paused()),
            (Fact::Allowed, self.is_allowed()),
            (Fact::Autoscaled, self.is_autoscaled()),
            (Fact::PoolDeleting, !self.pool_stands()),
            (Fact::Replicas(self.replicas()), true),
            (Fact::Surge(count(&rolling["maxSurge"]).unwrap_or(1)), true),
            (Fact::Unavailable(count(&rolling["maxUnavailable"]).unwrap_or(0)), true),
        ];
        let mut numbers: BTreeSet<_> = store.names(CHILD_KIND).iter().map(|name| number(name)).collect();
        numbers
            .extend(texts(&pool["spec"]["providerIDList"]).map(number).chain(self.world.vms.keys().copied()));
        for n in numbers {
            let (name, vm) = (format!("p-{n}"), self.world.vms.get(&n).unwrap_or(&Value::Null));
            facts.extend([
                (Fact::Exists(n), !vm.is_null()),
                (Fact::Runs(n), state(vm) == "Succeeded"),
                (Fact::Starting(n), state(vm) == "Creating"),
                (Fact::Failed(n), state(vm) == "Failed"),
                (Fact::Lost(n), vm.is_null() || state(vm) == "Deleting"),
                (if self.is_ready(n) { Fact::Ready(n) } else { Fact::Unready(n) }, true),
                (Fact::Outdated(n), image(vm) != self.wanted_image()),
                (Fact::Marked(n), store.get("Machine", &name)["metadata"]["annotations"][MARK].is_string()),
                (Fact::Kept(n), !store.is_deleting("Machine", &name)),
                (Fact::LetGo(n), store.is_deleting(CHILD_KIND, &name)),
            ]);
        }
        self.facts.sample(store.now, facts.into_iter().filter(|it| it.1).map(|it| it.0));

        let keeps_tag = !self.azure.has_foreign_tag || set["tags"]["theirs"] == "kept";
        run.require(4, keeps_tag, "someone else's tag is gone");
        let keeps_annotation = pool.is_null() || pool["metadata"]["annotations"]["theirs"] == "kept";
        run.require(4, keeps_annotation, "someone else's annotation is gone");
        run.require(5, !pool.is_null() || set.is_null(), "the pool is gone, and its scale set is not");
    }

    /// The lowest and the highest value that a setting has had.
    fn range(&self, setting: fn(usize) -> Fact, since: Timestamp) -> (usize, usize) {
        let values = || (0..20).filter(|&value| self.facts.held(&setting(value), since));
        (values().min().unwrap(), values().max().unwrap())
    }

    pub fn judge_removal(&mut self, n: usize, delivery: Delivery, run: &mut Run) {
        let watched = |fact| self.facts.held(&fact, delivery.horizon);
        let listed = |fact| self.facts.held(&fact, surveyed(delivery));
        run.require(5, watched(Fact::Unpaused), "a Machine is deleted during a pause");
        if watched(Fact::PoolDeleting)
            || watched(Fact::Marked(n))
            || listed(Fact::Failed(n))
            || listed(Fact::Lost(n))
        {
            return;
        }
        let present = self.facts.all_held(surveyed(delivery)).filter_map(|fact| match *fact {
            Fact::Exists(other)
                if other != n && !self.removed.contains(&other) && watched(Fact::Kept(other)) =>
            {
                Some(other)
            }
            _ => None,
        });
        let was_serving = !watched(Fact::Unready(n)) && !listed(Fact::Starting(n));
        let serves = |other: &usize| watched(Fact::Ready(*other)) && listed(Fact::Runs(*other));
        let left: BTreeSet<_> = present.filter(|other| !was_serving || serves(other)).collect();
        let spare =
            if watched(Fact::Outdated(n)) { self.range(Fact::Unavailable, delivery.horizon).1 } else { 0 };
        let floor = self.range(Fact::Replicas, delivery.horizon).0.saturating_sub(spare);
        self.removed.push(n);
        run.note("budgeted removal", format_args!("{n}, leaving {left:?}"));
        run.require(
            1,
            left.len() >= floor,
            format_args!("removing p-{n} leaves {left:?}, and {floor} must stay"),
        );
    }

    pub fn judge_arm_write(&self, write: &Write, delivery: Delivery, run: &mut Run) {
        let watched = |fact| self.facts.held(&fact, delivery.horizon);
        run.require(5, watched(Fact::Unpaused), "Azure is written to during a pause");
        run.require(5, watched(Fact::Allowed), "Azure is written to with an identity that was withdrawn");
        match (write.method(), write.resource().kind()) {
            (Method::Delete, Some(Kind::ScaleSet)) => {
                run.require(5, watched(Fact::PoolDeleting), "the scale set of a standing pool is deleted");
            }
            (Method::Delete, _) => {
                let n = number(write.resource().name());
                run.note("VM deleted", n);
                run.require(1, watched(Fact::LetGo(n)), format_args!("VM {n} is deleted before its drain"));
            }
            _ => {}
        }
    }

    /// After a write to a scale set that had `before` VMs.
    pub fn judge_size(&self, before: usize, delivery: Delivery, run: &mut Run) {
        run.require(
            5,
            self.capacity() >= self.active_vms(),
            "the capacity is lowered, so Azure would pick VMs",
        );
        let ceiling =
            self.range(Fact::Replicas, delivery.horizon).1 + self.range(Fact::Surge, delivery.horizon).1;
        let (after, is_autoscaled) =
            (self.world.vms.len(), self.facts.held(&Fact::Autoscaled, delivery.horizon));
        let fits = after <= before.max(ceiling) || is_autoscaled;
        run.require(1, fits, format_args!("the scale set grows to {after} VMs, and may have {ceiling}"));
    }

    /// Cluster API deletes the Node of an ID that leaves the list.
    pub fn judge_list(&self, before: &Value, delivery: Delivery, run: &mut Run) {
        let (pool, since) = (self.world.pool(), surveyed(delivery));
        for id in texts(before).filter(|id| texts(&pool["spec"]["providerIDList"]).all(|kept| kept != *id)) {
            let is_lost = pool.is_null() || self.facts.held(&Fact::Lost(number(id)), since);
            run.require(5, is_lost, format_args!("the running VM {} leaves the list of IDs", number(id)));
        }
    }

    pub fn check_end(&self, run: &mut Run) {
        let (world, pool) = (&self.world, self.world.pool());
        let ready = world.condition(POOL_KIND, "p", "Ready");
        let mut require = |holds, what: &str| run.require(6, holds, format_args!("{what}; Ready is {ready}"));
        let children: BTreeSet<_> = world.store.names(CHILD_KIND).iter().map(|name| number(name)).collect();
        if self.is_paused() {
            let blocks = &pool["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/block-move"];
            return require(blocks.is_null(), "a paused pool blocks a move");
        } else if pool.is_null() {
            return require(children.is_empty(), "children outlive their pool");
        } else if !self.is_allowed() {
            return require(ready.starts_with("False/Error/"), "the refused identity is not named");
        }
        require(self.pool_stands(), "the pool's deletion is stuck");
        let (vms, listed) = (world.vms.keys(), texts(&pool["spec"]["providerIDList"]).map(number));
        require(vms.clone().eq(&children), "the children are not the VMs");
        require(vms.eq(&listed.collect::<BTreeSet<_>>()), "the listed IDs are not the VMs");
        require(
            pool["metadata"]["annotations"]["refit.dev/removing"].is_null(),
            "a record of removals is left",
        );
        for tag in ["a", "b"] {
            let (actual, wanted) = (&world.set["tags"][tag], &pool["spec"]["additionalTags"][tag]);
            require(
                actual == wanted || (wanted.is_null() && *actual == self.azure.late_tags[tag]),
                "a tag differs",
            );
        }
        if self.is_autoscaled() {
            return require(self.replicas() == self.capacity(), "the replicas are not the capacity");
        } else if self.wanted_image() == "broken" && self.replicas() > 0 {
            return require(ready.starts_with("False"), "a broken image is not reported");
        }
        require(world.vms.len() == self.replicas(), "the VMs are not as many as the replicas");
        require(self.capacity() == self.replicas(), "the capacity is not the replicas");
        require(world.vms.values().all(|vm| image(vm) == self.wanted_image()), "a VM is on an old image");
        require(ready == "True//" || state(&world.set) == "Failed", "the pool is not ready");
    }
}
