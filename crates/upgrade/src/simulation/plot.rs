//! What a seed begins with: a cluster, a request to upgrade it, and the things that may go wrong.

use fastrand::Rng;
use refit_protocol::Due;
use serde_json::{Value, json};

use super::faults::Fault;
use super::requests::Fate;
use super::users::Act;
use super::workloads;
use crate::fixtures::{NEW, World, with};
use crate::observe::{Kind, Write};
use refit_runtime::{Error, Verb};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    ClusterUpgrade,
    Hooks,
    Annotation,
    /// A cluster that manages itself, with a ClusterUpgrade and an annotation at once.
    Both,
}

impl Trigger {
    pub const ALL: [Self; 4] = [Self::ClusterUpgrade, Self::Hooks, Self::Annotation, Self::Both];

    pub fn has_upgrade(self) -> bool {
        matches!(self, Self::ClusterUpgrade | Self::Both)
    }

    pub fn has_annotation(self) -> bool {
        matches!(self, Self::Annotation | Self::Both)
    }
}

/// A guard that is taken away, to show that the seeds would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    None,
    /// A write to the Admission lands whatever has become of it.
    UnconditionalAdmission,
}

impl Flaw {
    /// What becomes of a write that the API server has refused with `error`.
    pub fn apply(self, world: &mut World, write: &Write, error: Error) -> Result<(), Error> {
        match (self, write.kind, &write.verb) {
            (
                Self::UnconditionalAdmission,
                Kind::Admission,
                Verb::Create { body, .. } | Verb::Patch(_, body),
            ) => {
                world.edit("Admission", &write.key.name, body);
                Ok(())
            }
            _ => Err(error),
        }
    }
}

#[derive(Debug)]
pub struct Plot {
    pub flaw: Flaw,
    pub trigger: Trigger,
    /// How many control planes are old. With none, there is one that is new.
    pub old_control_planes: usize,
    /// They begin several minor versions behind, and so do the workers.
    pub is_far_behind: bool,
    pub workers: usize,
    /// How many of the workers have Machines.
    pub machines: usize,
    /// Those workers' Nodes say so, which keeps a ClusterUpgrade off them.
    pub names_machines: bool,
    pub budget: usize,
    /// The fields that a ClusterUpgrade and an UpgradePolicy share.
    pub policy: Value,
    pub target: &'static str,
    /// Without one the nodes have the target already, and are only maintained.
    pub has_version: bool,
    pub stormy_steps: usize,
    /// One step in so many is a fault or a user's act.
    pub calm: u32,
    /// One write in so many meets a fate.
    pub luck: u32,
    pub faults: Vec<Fault>,
    pub fates: Vec<Fate>,
    pub acts: Vec<Act>,
}

pub fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

/// A run with few kinds of trouble gets further with each than a run with all.
fn some_of<T: Copy>(rng: &mut Rng, all: &[T], odds: u32) -> Vec<T> {
    all.iter().copied().filter(|_| one_in(rng, odds)).collect()
}

impl Plot {
    pub fn draw(rng: &mut Rng) -> Self {
        let trigger = rng.choice([&Trigger::ALL[..], &[Trigger::ClusterUpgrade]].concat()).unwrap();
        let workers = rng.usize(2..=4);
        let budget = if workers > 2 && one_in(rng, 3) { 2 } else { 1 };
        let mut plot = Self {
            flaw: Flaw::None,
            trigger,
            old_control_planes: rng.choice([0, 0, 0, 1, 2]).unwrap(),
            workers,
            machines: match trigger {
                Trigger::ClusterUpgrade => 0,
                Trigger::Both => rng.usize(1..=workers),
                _ => workers,
            },
            names_machines: trigger != Trigger::Both || rng.bool(),
            budget,
            // Beside an annotation, a ClusterUpgrade leaves the Machines' nodes out.
            policy: with(
                policy(rng, budget),
                &json!({"skipBlockedNodes": trigger == Trigger::Both || rng.bool()}),
            ),
            target: NEW,
            has_version: true,
            stormy_steps: rng.usize(200..1200),
            calm: rng.choice([8, 20, 50]).unwrap(),
            luck: rng.choice([4, 10, 30]).unwrap(),
            faults: some_of(rng, &Fault::ALL, 2),
            fates: some_of(rng, &Fate::ALL, 2),
            acts: some_of(rng, &Act::ALL, 3),
            is_far_behind: trigger == Trigger::ClusterUpgrade && rng.bool(),
        };
        if trigger == Trigger::ClusterUpgrade && rng.bool() {
            plot.policy["maintenance"] = json!({"reboot": "if-required", "osUpdates": "all", "syncConfig": true, "renewCertificates": 30});
            plot.has_version = plot.policy["reboot"] == true || one_in(rng, 3);
        }
        plot
    }

    /// The spec of a ClusterUpgrade.
    pub fn request(&self) -> Value {
        with(self.policy.clone(), &json!({"version": self.has_version.then_some(self.target)}))
    }

    pub fn maintains(&self) -> bool {
        self.policy["maintenance"].is_object()
    }

    /// What a host needs as it joins.
    pub fn needs(&self, rng: &mut Rng, node: &str) -> Due {
        if !self.maintains() {
            return Due::default();
        }
        let mut sometimes = |item: &str| Vec::from_iter(one_in(rng, 3).then(|| item.to_owned()));
        Due {
            kubelet_settings: sometimes("maxPods"),
            certificates: if node.starts_with("cp") { sometimes("apiserver") } else { Vec::new() },
            os_updates: rng.u32(..4).saturating_sub(1),
            reboot: one_in(rng, 3),
            ..Due::default()
        }
    }

    /// Before anyone has asked for an upgrade.
    pub fn world(&self, rng: &mut Rng) -> World {
        let mut world = match self.old_control_planes {
            count if !self.has_version => World::all_new(count, self.workers),
            0 => World::of_workers(self.workers),
            count if self.is_far_behind => World::all_at("v1.30.3", count, self.workers),
            count => World::all_old(count, self.workers),
        };
        workloads::deploy(&mut world);
        world.needs =
            world.names("Node").into_iter().map(|node| (node.clone(), self.needs(rng, &node))).collect();
        if self.trigger == Trigger::ClusterUpgrade {
            return world;
        }
        world.add_named("Cluster", "edge", &json!({}));
        world.add_named("UpgradePolicy", "policy", &json!({"spec": self.policy}));
        world.add_deployment(self.machines);
        if self.trigger != Trigger::Both && self.old_control_planes > 0 {
            world.add_control_plane();
        }
        (1..=self.machines).for_each(|number| self.name_machine(&mut world, &format!("w{number}")));
        world
    }

    pub fn name_machine(&self, world: &mut World, node: &str) {
        if self.names_machines {
            world.annotate("Node", node, &json!({"cluster.x-k8s.io/machine": format!("m-{node}")}));
        }
    }
}

fn policy(rng: &mut Rng, budget: usize) -> Value {
    let mut policy = json!({"maxUnavailable": budget});
    let hook = json!({"cronJob": "hook"});
    for (odds, field, value) in [
        (4, "canary", json!({"soak": "1m", "promotion": rng.choice(["auto", "manual"])})),
        (3, "gates", json!({"queries": ["$node"], "timeout": "30s"})),
        (6, "hooks", json!({"beforeDrain": hook, "beforeUncordon": hook})),
        (4, "failureBudget", json!(1)),
        (8, "reboot", json!(true)),
        (8, "drain", json!({"mode": "never"})),
    ] {
        if one_in(rng, odds) {
            policy[field] = value;
        }
    }
    policy
}
