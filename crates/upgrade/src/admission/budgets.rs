//! All the budgets that a worker needs a slot in.

use std::collections::{BTreeMap, HashMap};

use refit_api::Pacing;
use refit_runtime::Cached;

use super::node_budget::NodeBudget;
use crate::observe::Node;
use jiff::Timestamp;
use refit_runtime::Wait;

pub struct NodeBudgets<'a> {
    pacing: &'a Pacing,
    overall: NodeBudget<'a>,
    groups: Vec<(Group<'a>, NodeBudget<'a>)>,
    group_numbers: HashMap<Group<'a>, usize>,
}

/// Which of the group budgets, and a value of its label.
type Group<'a> = (usize, &'a str);

/// What one worker would take.
pub struct Need {
    is_down: bool,
    groups: Vec<usize>,
}

/// The budget that has no slot for a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    Overall,
    Group(usize),
}

impl<'a> NodeBudgets<'a> {
    /// `updating` counts all the nodes that NodeUpdates have taken, and `is_busy` knows them among `workers`.
    pub fn new(
        pacing: &'a Pacing,
        budget: usize,
        workers: &[&'a Cached<Node>],
        updating: usize,
        is_busy: impl Fn(&Cached<Node>) -> bool,
    ) -> Self {
        let down = |nodes: &[&'a Cached<Node>]| {
            nodes.iter().copied().filter(|node| node.is_down() && !is_busy(node)).collect()
        };
        let mut members: BTreeMap<Group<'a>, Vec<_>> = BTreeMap::new();
        for &node in workers {
            groups_of(pacing, node).for_each(|group| members.entry(group).or_default().push(node));
        }
        let groups = members.into_iter().map(|(group, nodes)| {
            let budget = pacing.group_budgets[group.0].max_unavailable.of(nodes.len());
            (group, NodeBudget::new(budget, down(&nodes), nodes.iter().filter(|node| is_busy(node)).count()))
        });
        let groups: Vec<_> = groups.collect();
        Self {
            pacing,
            overall: NodeBudget::new(budget, down(workers), updating),
            group_numbers: groups.iter().enumerate().map(|(number, (group, _))| (*group, number)).collect(),
            groups,
        }
    }

    pub fn need_of(&self, node: &'a Cached<Node>) -> Need {
        let groups = groups_of(self.pacing, node).filter_map(|group| self.group_numbers.get(&group).copied());
        Need { is_down: node.is_down(), groups: groups.collect() }
    }

    pub fn has_any(&self) -> bool {
        self.overall.has_room(true)
    }

    pub fn lack(&self, need: &Need) -> Option<Exhausted> {
        if !self.overall.has_room(need.is_down) {
            return Some(Exhausted::Overall);
        }
        need.groups
            .iter()
            .copied()
            .find(|&group| !self.groups[group].1.has_room(need.is_down))
            .map(Exhausted::Group)
    }

    pub fn take(&mut self, need: &Need) {
        self.overall.take(need.is_down);
        need.groups.iter().for_each(|&group| self.groups[group].1.take(need.is_down));
    }

    pub fn release_all(&mut self) {
        self.overall.release_all();
        self.groups.iter_mut().for_each(|(_, node_budget)| node_budget.release_all());
    }

    /// `None` if the end of some update will make room.
    pub fn wait(&self, full: Exhausted, now: Timestamp) -> Option<Wait> {
        match full {
            Exhausted::Overall => self.overall.wait("", "--max-unavailable (maxUnavailable)", now),
            Exhausted::Group(number) => {
                let ((rule, value), node_budget) = &self.groups[number];
                let of = format!(" for {}={value}", self.pacing.group_budgets[*rule].label);
                node_budget.wait(&of, "--group-budget (groupBudgets)", now)
            }
        }
    }
}

fn groups_of<'a>(pacing: &'a Pacing, node: &'a Cached<Node>) -> impl Iterator<Item = Group<'a>> {
    let rules = pacing.group_budgets.iter().enumerate();
    rules.filter_map(|(number, rule)| Some((number, node.labels.get(&rule.label)?.as_str())))
}
