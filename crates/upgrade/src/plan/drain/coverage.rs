//! Which budgets cover which pods.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use refit_runtime::Cached;
use smallvec::SmallVec;

use crate::observe::{Pdb, Pod, Workloads};

/// Nearly always one. Keeping that inline spares a large plan a cache miss for every pod.
pub type Pdbs<'a> = SmallVec<[&'a Cached<Pdb>; 1]>;

/// The pods of one controller share their labels in memory, and never across namespaces. So their budgets are
/// found once, by that address.
#[derive(Default)]
pub struct Coverage<'a>(HashMap<*const BTreeMap<String, String>, Pdbs<'a>>);

impl<'a> Coverage<'a> {
    pub fn budgets_of(&mut self, pod: &'a Cached<Pod>, workloads: &'a Workloads) -> Pdbs<'a> {
        let known = self.0.entry(Arc::as_ptr(&pod.labels));
        known.or_insert_with(|| workloads.budgets_of(pod).collect()).clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{World, budget, pod, with};

    #[test]
    fn equal_labels_in_another_namespace_are_not_covered() {
        let mut world = World::of_workers(1);
        world.add("Budget", budget("web", 1));
        world.add("Pod", pod("web-1", "web", "w1"));
        world.add("Pod", with(pod("web-2", "web", "w1"), &json!({"metadata": {"namespace": "other"}})));
        let (workloads, mut coverage) = (&world.cluster().unwrap().workloads.unwrap(), Coverage::default());
        let found: Vec<_> =
            workloads.pods.iter().map(|pod| coverage.budgets_of(pod, workloads).len()).collect();
        assert_eq!(found, [1, 0]);
    }
}
