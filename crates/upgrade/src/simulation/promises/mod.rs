//! The six promises, judged from the objects' JSON and the hosts. Nothing here calls a planner or its views.
//!
//! No program can heed what it has not been told, so a decision answers for what the deciding reconcile could see.
//! What Refit itself has done counts at once, seen or not.

mod budget;
mod marks;
mod node_steps;
mod objects;
mod rest;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub use objects::has_ended;
use objects::{kubelet, text, uid};
pub use rest::{all_is_explained, goal_is_reached};

use crate::fixtures::{Caches, Difference, Shelves};

pub struct Breach {
    promise: u8,
    what: String,
}

pub type Verdict = Result<(), Breach>;

pub fn keep(promise: u8, holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Breach { promise, what: what() }) }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "promise {}: {}", self.promise, self.what)
    }
}

#[derive(Default)]
pub struct Checker {
    /// How many workers Cluster API updates at once through the hooks.
    hook_budget: usize,
    /// The last start of each Node, by its UID.
    starts: BTreeMap<String, budget::Start>,
    /// Who set each mark, by the UID of its object.
    marks: BTreeMap<(String, &'static str), marks::Author>,
    /// The versions that each Node has run, by its UID.
    reached: BTreeSet<(String, String)>,
    /// The UIDs of agent pods that Refit could not see when it let go of their NodeUpdates.
    overlooked: BTreeSet<String>,
}

/// One write of Refit's.
struct Scene<'a> {
    now: &'a Shelves,
    /// What its reconcile saw.
    basis: &'a Caches,
}

impl Checker {
    pub fn new(hook_budget: usize) -> Self {
        Self { hook_budget, ..Self::default() }
    }

    /// `changing` has the node and the NodeUpdate's UID of each step that is open on a host.
    pub fn step(
        &mut self,
        differences: &[Difference<'_>],
        now: &Shelves,
        changing: &[(&str, &str)],
        basis: Option<&Caches>,
    ) -> Verdict {
        for difference in differences {
            if difference.kind == "Node" {
                for node in [difference.old, difference.new] {
                    self.reached.insert((uid(node).into(), kubelet(node).into()));
                }
            }
            self.follow_marks(difference, basis.is_some())?;
            if let Some(basis) = basis {
                let scene = Scene { now, basis };
                self.follow_starts(difference, &scene)?;
                self.judge_step(difference, &scene, changing)?;
            }
        }
        self.count_down(now, changing)
    }
}

/// Cluster API takes the answer as leave to start on the next machine.
pub fn may_be_called_done(basis: &Caches, machine: &str) -> Verdict {
    let machine = basis.objects.get("Machine", machine);
    let node = basis.objects.get("Node", text(&machine["status"]["nodeRef"]["name"]));
    keep(3, objects::is_ready(node) && machine["spec"]["version"] == kubelet(node), || {
        format!("the hook called {} done, which is not Ready at its version", objects::name(node))
    })
}
