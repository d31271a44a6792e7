//! Which nodes share the value of a label, such as a zone.

use std::collections::HashMap;
use std::rc::Rc;

use crate::observe::Node;

/// The values as numbers: reading each node's own labels for each pod is what would slow a large plan.
#[derive(Clone)]
pub struct Topology(Rc<[Option<Domain>]>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Domain(usize);

impl Topology {
    pub fn of<'a>(key: &str, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut domains = HashMap::new();
        let domain_of = |(place, node): (usize, &'a Node)| {
            Some(*domains.entry(node.labels.get(key)?).or_insert(Domain(place)))
        };
        Self(nodes.enumerate().map(domain_of).collect())
    }

    /// By the node's place among those that this was made of. `None` if it lacks the label.
    pub fn domain_of(&self, place: usize) -> Option<Domain> {
        self.0[place]
    }
}
