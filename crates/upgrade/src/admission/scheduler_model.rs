//! Whether evicted pods would find another node: a small model of the scheduler's filters.

use std::collections::HashMap;
use std::sync::Arc;

use refit_runtime::{Cached, Table};

use super::topology::{Domain, Topology};
use crate::observe::{NeighbourRule, Node, NodeRules, Placement, Pod, PodState, Resources};

/// Each that fits nowhere costs a look at every node, and a batch system may queue thousands.
const QUEUED_PODS: usize = 500;

pub struct SchedulerModel<'a> {
    pods: &'a Table<Pod>,
    spaces: Vec<Space<'a>>,
    space_of: HashMap<&'a str, usize>,
    /// Pods share few distinct rules, so the nodes that each allows are found once.
    rings: Vec<Ring>,
    ring_of_rules: HashMap<Option<&'a NodeRules>, usize>,
    /// The same by address, which spares hashing the rules for each pod of a controller.
    ring_of_placement: HashMap<Option<*const Placement>, usize>,
    /// By topology key.
    topologies: HashMap<&'a str, Topology>,
    /// Made only if some pod cares about its neighbours.
    by_label: Option<ByLabel<'a>>,
    /// Where the pods that a rule concerns run, by its address: the pods of one controller share their rules.
    company: HashMap<*const NeighbourRule, Vec<usize>>,
    /// Where pods with such cares have moved, by controller.
    moved: HashMap<Siblings<'a>, Vec<usize>>,
    undo: Vec<Change<'a>>,
}

struct Space<'a> {
    node: &'a Cached<Node>,
    free: Resources,
    open: bool,
}

/// Spaces to try in turn. Going on from the last find spreads pods, as the scheduler does.
struct Ring {
    spaces: Vec<usize>,
    next: usize,
}

type ByLabel<'a> = HashMap<(&'a str, &'a str), Vec<&'a Cached<Pod>>>;

/// A namespace and the name of a controller.
type Siblings<'a> = (&'a str, Option<&'a str>);

enum Change<'a> {
    Closed(usize),
    Moved(&'a Cached<Pod>, usize),
}

/// A moment to go back to.
#[derive(Clone, Copy, Default)]
pub struct Mark(usize);

impl<'a> SchedulerModel<'a> {
    pub fn new(nodes: &'a Table<Node>, pods: &'a Table<Pod>) -> Self {
        let spaces =
            nodes.iter().map(|node| Space { node, free: Pod::room_on(pods, node), open: !node.is_down() });
        let mut room = Self {
            pods,
            spaces: spaces.collect(),
            space_of: nodes.iter().map(Cached::name).zip(0..).collect(),
            rings: Vec::new(),
            ring_of_rules: HashMap::new(),
            ring_of_placement: HashMap::new(),
            topologies: HashMap::new(),
            by_label: None,
            company: HashMap::new(),
            moved: HashMap::new(),
            undo: Vec::new(),
        };
        // Pods that wait for a node are ahead in the scheduler's queue.
        for pod in pods.group("").filter(|pod| pod.state == PodState::Pending).take(QUEUED_PODS) {
            room.rehome(pod);
        }
        room.undo.clear();
        room
    }

    /// Takes a node out and moves its pods. Stops at the first that fits nowhere, and returns it.
    pub fn vacate(
        &mut self,
        node: &str,
        pods: impl IntoIterator<Item = &'a Cached<Pod>>,
    ) -> Option<&'a Cached<Pod>> {
        if let Some(&space) = self.space_of.get(node).filter(|&&space| self.spaces[space].open) {
            self.spaces[space].open = false;
            self.undo.push(Change::Closed(space));
        }
        // Nobody chooses the order of evictions, so this takes an unlucky one: the largest pods last.
        let mut pods: Vec<_> = pods.into_iter().collect();
        pods.sort_by(|one, other| one.requests.cmp_size(&other.requests));
        pods.into_iter().find(|pod| self.rehome(pod).is_none())
    }

    pub fn mark(&self) -> Mark {
        Mark(self.undo.len())
    }

    pub fn go_back(&mut self, Mark(length): Mark) {
        for change in self.undo.split_off(length).into_iter().rev() {
            match change {
                Change::Closed(space) => self.spaces[space].open = true,
                Change::Moved(pod, space) => {
                    self.spaces[space].free.add(&pod.requests);
                    if !neighbour_rules(pod).is_empty() {
                        self.moved.entry(siblings(pod)).or_default().pop();
                    }
                }
            }
        }
    }

    fn rehome(&mut self, pod: &'a Cached<Pod>) -> Option<()> {
        let ring = self.ring_of(pod);
        let neighbours: Vec<_> =
            neighbour_rules(pod).iter().map(|rule| (rule, self.domains(pod, rule))).collect();
        let keeps_company = |space: usize| {
            neighbours.iter().all(|(rule, (topology, domains))| {
                let among = topology.domain_of(space).is_some_and(|it| domains.contains(&it));
                // The first pod of a group that attracts itself may start anywhere.
                among == rule.attracts || (rule.attracts && domains.is_empty() && rule.concerns(pod, pod))
            })
        };

        let (ring, spaces) = (&mut self.rings[ring], &mut self.spaces);
        let turn = (ring.next..ring.spaces.len()).chain(0..ring.next).find(|&turn| {
            let Space { free, open, .. } = &spaces[ring.spaces[turn]];
            *open && free.covers(&pod.requests) && keeps_company(ring.spaces[turn])
        })?;
        ring.next = turn + 1;

        let space = ring.spaces[turn];
        spaces[space].free.subtract(&pod.requests);
        if !neighbours.is_empty() {
            self.moved.entry(siblings(pod)).or_default().push(space);
        }
        self.undo.push(Change::Moved(pod, space));
        Some(())
    }

    fn ring_of(&mut self, pod: &'a Cached<Pod>) -> usize {
        let Self { spaces, rings, ring_of_rules, ring_of_placement, .. } = self;
        *ring_of_placement.entry(pod.placement.as_ref().map(Arc::as_ptr)).or_insert_with(|| {
            let rules = pod.placement.as_ref().map(|it| &it.nodes);
            *ring_of_rules.entry(rules).or_insert_with(|| {
                let rules = rules.cloned().unwrap_or_default();
                let allowed = (0..spaces.len()).filter(|&it| rules.allow(spaces[it].node));
                rings.push(Ring { spaces: allowed.collect(), next: 0 });
                rings.len() - 1
            })
        })
    }

    /// The rule's topology, and where in it the pods that the rule concerns will be.
    fn domains(&mut self, pod: &'a Cached<Pod>, rule: &'a NeighbourRule) -> (Topology, Vec<Domain>) {
        let Self { pods, by_label, space_of, .. } = self;
        let company = self.company.entry(rule).or_insert_with(|| {
            let candidates: Vec<&Cached<Pod>> = match &rule.anchor {
                Some((key, value)) => {
                    let by_label = &*by_label.get_or_insert_with(|| index_by_label(pods));
                    by_label.get(&(key.as_str(), value.as_str())).cloned().unwrap_or_default()
                }
                None => pods.in_namespace(&pod.id.key.namespace).collect(),
            };
            let concerned =
                candidates.into_iter().filter(|it| it.state != PodState::Finished && rule.concerns(pod, it));
            concerned.filter_map(|it| space_of.get(it.node.as_deref()?).copied()).collect()
        });
        let staying = company.iter().filter(|&&space| self.spaces[space].open);
        let moved = self.moved.get(&siblings(pod)).into_iter().flatten().filter(|_| rule.concerns(pod, pod));
        let topology = self.topologies.entry(&rule.topology_key).or_insert_with(|| {
            Topology::of(&rule.topology_key, self.spaces.iter().map(|space| &space.node.view))
        });
        (topology.clone(), staying.chain(moved).filter_map(|&space| topology.domain_of(space)).collect())
    }
}

fn neighbour_rules(pod: &Cached<Pod>) -> &[NeighbourRule] {
    pod.placement.as_ref().map_or(&[], |placement| &placement.neighbours)
}

fn siblings(pod: &Cached<Pod>) -> Siblings<'_> {
    (&pod.id.key.namespace, pod.controller.as_ref().map(|controller| &*controller.name))
}

fn index_by_label(pods: &Table<Pod>) -> ByLabel<'_> {
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for pod in pods.iter() {
        pod.labels.iter().for_each(|(key, value)| index.entry((&**key, &**value)).or_default().push(pod));
    }
    index
}
