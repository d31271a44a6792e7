//! One Refit process: its indexes, each lagging by itself, and its queues.

use std::collections::VecDeque;

use fastrand::Rng;
use jiff::Timestamp;
use refit_runtime::{Identity, Unknown};

use crate::fixtures::{Caches, Memory, Request, Shelves, Work};

/// The kinds that are read from the cluster of the nodes.
pub const OF_NODES: [&str; 7] = ["Node", "AgentPod", "Pod", "Budget", "Job", "CronJob", "Server"];
pub const OF_UPGRADES: [&str; 3] = ["Admission", "NodeUpdate", "ClusterUpgrade"];
pub const OF_MACHINES: [&str; 11] = [
    "Cluster",
    "Machine",
    "UpgradePolicy",
    "MachineDeployment",
    "MachineSet",
    "MachineHealthCheck",
    "KubeadmControlPlane",
    "KubeadmConfig",
    "MachineDeploymentUpgrade",
    "ControlPlaneUpgrade",
    "NodeUpgrade",
];

pub struct Replica {
    pub caches: Caches,
    pub watches: Vec<Watch>,
    pub memory: Memory,
    pub fresh_since: Timestamp,
    pub slots: Vec<Slot>,
    /// What the slots have been woken for.
    heeded: Caches,
}

pub struct Watch {
    pub kind: &'static str,
    /// The moment of the past that it shows. It never goes back.
    at: usize,
    /// While it cannot be read: the list has been taken, and has yet to arrive.
    listed: bool,
    /// The step before which nothing arrives.
    pub stalled_until: usize,
}

/// One key of one controller.
pub struct Slot {
    pub work: Work,
    pub due: bool,
    pub wake_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub flight: Option<Flight>,
}

/// A reconcile between its plan and its end.
pub struct Flight {
    pub basis: Caches,
    pub writes: VecDeque<(String, Request)>,
    /// The writes that were answered. The key's next reconcile waits until the indexes show them.
    pub unseen: Vec<Unseen>,
    /// Its process stood still while another led.
    pub overtaken: bool,
}

pub enum Unseen {
    Revision(String, i64),
    Change(String, Identity),
}

impl Replica {
    pub fn start(kinds: &[&'static str], now: Timestamp) -> Self {
        let unknown = kinds.iter().map(|&kind| (kind, Unknown::NotYet)).collect();
        let caches = Caches { objects: Shelves::default(), unknown, ..Caches::default() };
        Self {
            heeded: caches.clone(),
            caches,
            watches: kinds
                .iter()
                .map(|&kind| Watch { kind, at: 0, listed: false, stalled_until: 0 })
                .collect(),
            memory: Memory::default(),
            fresh_since: now,
            slots: Vec::new(),
        }
    }

    pub fn lose_watch(&mut self, kind: &'static str) {
        self.caches.unknown.insert(kind, Unknown::Failed(format!("cannot watch {kind}")));
        self.watches.iter_mut().filter(|watch| watch.kind == kind).for_each(|watch| watch.listed = false);
    }

    /// Brings some, all or none of the events to each watch that is `open`.
    pub fn receive(&mut self, past: &[Shelves], rng: &mut Rng, open: impl Fn(&Watch) -> bool) {
        let present = past.len() - 1;
        for watch in &mut self.watches {
            let unknown = !self.caches.unknown.is_empty() && self.caches.unknown.contains_key(watch.kind);
            if (watch.at == present && !unknown) || !open(watch) {
                continue;
            }
            if !unknown {
                watch.at = if rng.u8(..4) == 0 { rng.usize(watch.at..=present) } else { present };
            } else if watch.listed {
                self.caches.unknown.remove(watch.kind);
            } else {
                (watch.at, watch.listed) = (present, true);
            }
            if self.caches.objects.revision_of(watch.kind) != past[watch.at].revision_of(watch.kind) {
                self.caches.objects.adopt(watch.kind, &past[watch.at]);
            }
        }
    }

    /// No watch stays silent for long without failing.
    pub fn catch_up(&mut self, past: &[Shelves]) {
        for watch in &mut self.watches {
            (watch.at, watch.listed) = (past.len() - 1, false);
            self.caches.objects.adopt(watch.kind, &past[watch.at]);
        }
    }

    pub fn is_current(&self, past: &[Shelves]) -> bool {
        self.caches.unknown.is_empty() && self.watches.iter().all(|watch| watch.at == past.len() - 1)
    }

    pub fn shows(&self, unseen: &Unseen) -> bool {
        let (Unseen::Revision(kind, _) | Unseen::Change(kind, _)) = unseen;
        self.caches.unknown.contains_key(&**kind)
            || match unseen {
                Unseen::Revision(_, revision) => self.caches.objects.revision_of(kind) >= *revision,
                Unseen::Change(_, id) => !self.caches.objects.is_as_seen(kind, id),
            }
    }

    /// Makes due each key that a change in the indexes could concern.
    pub fn wake(&mut self) {
        let everything = self.caches.unknown != self.heeded.unknown;
        let differences = self.caches.objects.differences_from(&self.heeded.objects);
        if everything || differences.iter().any(|it| !OF_NODES.contains(&it.kind)) {
            let keys = self.caches.work();
            self.slots.retain(|slot| slot.flight.is_some() || keys.contains(&slot.work));
            for work in keys {
                if self.slots.iter().all(|slot| slot.work != work) {
                    self.slots.push(Slot { work, due: true, wake_at: None, last_error: None, flight: None });
                }
            }
        }
        for slot in self.slots.iter_mut().filter(|slot| !slot.due) {
            slot.due = everything || differences.iter().any(|it| concerns(&slot.work, it.kind, it.name));
        }
        if everything || !differences.is_empty() {
            self.heeded = self.caches.clone();
        }
    }
}

/// Wider than the controllers' own triggers. It only spares reconciles that read nothing of the object.
fn concerns(work: &Work, kind: &str, name: &str) -> bool {
    match (work, kind) {
        (Work::Update(key), "NodeUpdate") => key.name == name,
        (Work::Update(_), _) => OF_NODES.contains(&kind) || ["Cluster", "Admission"].contains(&kind),
        (_, "Job") | (Work::EksAnywhere(_), "AgentPod" | "Pod" | "Budget") => false,
        (Work::Rollout, _) => !OF_MACHINES.contains(&kind),
        _ => kind != "ClusterUpgrade",
    }
}
