use refit_runtime::Cached;

use jiff::Timestamp;
use refit_runtime::Wait;

use super::wait_for_nodes;
use crate::observe::Node;
use crate::words;

/// How many more of some workers may go down.
pub struct NodeBudget<'a> {
    budget: usize,
    /// Down, but not for any NodeUpdate.
    already_down: Vec<&'a Cached<Node>>,
    updating: usize,
    /// Of those updating, the ones that `already_down` does not count.
    taken_down: usize,
}

impl<'a> NodeBudget<'a> {
    pub fn new(budget: usize, already_down: Vec<&'a Cached<Node>>, updating: usize) -> Self {
        Self { budget, already_down, updating, taken_down: updating }
    }

    /// A node that is down already makes nothing worse.
    pub fn has_room(&self, is_down: bool) -> bool {
        self.updating < self.budget && (is_down || self.already_down.len() + self.taken_down < self.budget)
    }

    pub fn take(&mut self, is_down: bool) {
        self.updating += 1;
        self.taken_down += usize::from(!is_down);
    }

    /// As it will be when the present updates have ended.
    pub fn release_all(&mut self) {
        (self.updating, self.taken_down) = (0, 0);
    }

    /// For when no update's end would make room. `of` names the group, and `setting` what to raise.
    pub fn wait(&self, of: &str, setting: &str, now: Timestamp) -> Option<Wait> {
        let state = |node: &&Cached<Node>| {
            format!("{} ({})", node.name(), if node.ready { "cordoned" } else { "NotReady" })
        };
        (self.already_down.len() >= self.budget).then(|| {
            let (budget, down) = (self.budget, words::some_of(self.already_down.iter().map(state)));
            let reason = format!(
                "the limit of {budget} unavailable{of} is used up by {down}; bring a node back or raise {setting}"
            );
            wait_for_nodes(self.already_down.iter().copied(), now, reason)
        })
    }
}
