//! Which events wake which NodeUpdates, and which watches they need.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use refit_api::{Admission, NodePhase, NodeUpdate, Slot, Workload};
use refit_runtime::{Cached, Change, Full, Index, Key, Waker};

use super::demand::Demand;
use super::gates;
use crate::CachedUpdate;
use crate::observe::TargetCluster;
use crate::observe::management::TargetClusters;
use crate::observe::{Cluster, Wants};

pub struct Wakers {
    waker: Waker<Key>,
    updates: Index<Full<NodeUpdate>>,
    clusters: TargetClusters,
    /// The updates that have been let go, and so read pods and budgets.
    started: Mutex<BTreeMap<Key, Started>>,
    demand: Mutex<Demand>,
}

struct Started {
    target_cluster: TargetCluster,
    node: String,
    /// The workloads whose recovery it waits for.
    awaited: Vec<Workload>,
    /// It needs to hear only that the pods can be read again.
    is_applying: bool,
}

impl Wakers {
    pub fn new(waker: Waker<Key>, clusters: &TargetClusters) -> Arc<Self> {
        let updates = &clusters.updates;
        let wakers = Arc::new(Self {
            waker,
            updates: updates.clone(),
            clusters: clusters.clone(),
            started: Mutex::default(),
            demand: Mutex::default(),
        });
        let on = Arc::clone(&wakers);
        updates.on_change(move |change| {
            if let Change::Object { old, new } = change {
                on.update_changed(*old, *new);
            } else if let Ok(updates) = on.updates.snapshot() {
                on.started().clear();
                let before = std::mem::take(&mut *on.demand());
                updates.iter().for_each(|update| on.update_changed(None, Some(update)));
                // An update that went while the watch was away may have been the last to need its cluster's pods.
                before.clusters().for_each(|target_cluster| on.adjust_watches(target_cluster));
            }
        });
        let on = Arc::clone(&wakers);
        clusters.admissions.on_change(move |change| {
            if let Change::Object { old, new } = change {
                on.slots_changed(slots_of(*old), slots_of(*new));
            } else if let Ok(admissions) = on.clusters.admissions.snapshot() {
                admissions.iter().for_each(|record| on.slots_changed(&[], &record.spec.slots));
            }
        });
        if let Some(management) = &clusters.management {
            let on = Arc::clone(&wakers);
            management.clusters.on_change(move |change| match change.object() {
                Some(cluster) => on.cluster_changed(&TargetCluster::workload(&cluster.id.key)),
                None => on.waker.wake_all(),
            });
        }
        wakers
    }

    /// Listens to one cluster.
    pub fn attach(self: &Arc<Self>, target_cluster: TargetCluster, cluster: &Arc<Cluster>) {
        let target_cluster = Arc::new(target_cluster);
        let context = || (Arc::clone(self), Arc::clone(&target_cluster), Arc::downgrade(cluster));

        let (on, target_cluster, _) = context();
        cluster.on_server_change(move || on.cluster_changed(&target_cluster));

        let (on, target_cluster, _) = context();
        cluster.nodes.on_change(move |change| match change.object() {
            Some(node) if !node.is_control_plane() => on.waker.wake(target_cluster.update_key(node.name())),
            _ => on.cluster_changed(&target_cluster),
        });

        let (on, target_cluster, _) = context();
        cluster.agents.on_change(move |change| match change.object().and_then(|pod| pod.node.as_ref()) {
            Some(node) => on.waker.wake(target_cluster.update_key(node)),
            None => on.cluster_changed(&target_cluster),
        });

        let (on, target_cluster, weak) = context();
        cluster.pods.on_change(move |change| {
            weak.upgrade().iter().for_each(|cluster| cluster.evictions.forget(change));
            on.wake_started(&target_cluster, |Started { node, awaited, is_applying, .. }| {
                change.object().is_none_or(|pod| {
                    (!is_applying && pod.node.as_ref() == Some(node))
                        || awaited.iter().any(|workload| gates::belongs_to(pod, workload))
                })
            });
        });

        let (on, target_cluster, weak) = context();
        cluster.budgets.on_change(move |change| {
            let (Change::Object { old, new }, Some(Ok(pods))) =
                (change, weak.upgrade().map(|it| it.pods.snapshot()))
            else {
                return on.wake_started(&target_cluster, |_| true);
            };
            on.wake_started(&target_cluster, |Started { node, is_applying, .. }| {
                !is_applying
                    && [old, new].into_iter().flatten().any(|budget| {
                        pods.group(node)
                            .any(|pod| pod.id.key.namespace == budget.id.key.namespace && budget.covers(pod))
                    })
            });
        });

        let (on, target_cluster, _) = context();
        cluster.daemon_sets.on_change(move |change| {
            on.wake_started(&target_cluster, |it| !it.is_applying || change.object().is_none())
        });

        let (on, target_cluster, _) = context();
        cluster.dependencies.on_list(move || on.wake_started(&target_cluster, |_| true));

        let (on, target_cluster, _) = context();
        cluster.hooks.on_change(move |_| on.wake_started(&target_cluster, |_| true));

        let (on, target_cluster, _) = context();
        cluster.hook_templates.on_change(move |_| on.wake_started(&target_cluster, |_| true));

        for index in [&cluster.replica_sets, &cluster.stateful_sets] {
            let (on, target_cluster, _) = context();
            index.on_change(move |change| {
                on.wake_started(&target_cluster, |started| {
                    change.object().is_none_or(|set| started.awaited.iter().any(|it| it.name == set.name()))
                });
            });
        }
    }

    pub fn cluster_changed(&self, target_cluster: &TargetCluster) {
        self.adjust_watches(target_cluster);
        let Ok(updates) = self.updates.snapshot() else { return };
        let held =
            updates.in_namespace(&target_cluster.namespace).filter(|update| target_cluster.holds(update));
        held.for_each(|update| self.waker.wake(update.id.key.clone()));
    }

    fn slots_changed(&self, old: &[Slot], new: &[Slot]) {
        let known: HashSet<_> = old.iter().map(|slot| (&slot.uid, slot.number)).collect();
        for slot in new.iter().filter(|slot| !known.contains(&(&slot.uid, slot.number))) {
            self.waker.wake(TargetCluster::of_slot(slot).update_key(&slot.node_name));
        }
        let clusters: HashSet<_> = old.iter().chain(new).map(TargetCluster::of_slot).collect();
        for cluster in &clusters {
            self.adjust_watches(cluster);
        }
    }

    fn update_changed(&self, old: Option<&CachedUpdate>, new: Option<&CachedUpdate>) {
        let Some(update) = new.or(old) else { return };
        let (key, target_cluster) = (update.id.key.clone(), TargetCluster::of(update));
        self.demand().replace(old, new);
        // A name may have passed from one cluster's update to another's.
        old.into_iter().chain(new).for_each(|update| self.adjust_watches(&TargetCluster::of(update)));
        self.waker.wake(key.clone());
        if new.is_some_and(|it| !it.spec.hold && it.is_running()) {
            let gated = matches!(update.phase(), NodePhase::Gating | NodePhase::Soaking);
            let baseline =
                update.status.as_ref().and_then(|status| status.baseline.as_ref()).filter(|_| gated);
            let awaited = baseline.map(|baseline| baseline.evicted.clone()).unwrap_or_default();
            self.started().insert(
                key,
                Started {
                    target_cluster,
                    node: update.spec.node_name.clone(),
                    awaited,
                    is_applying: update.phase() == NodePhase::Applying,
                },
            );
        } else {
            self.started().remove(&key);
        }
    }

    /// At rest, a cluster costs two watches: of its Nodes, and of its control plane's pods.
    fn adjust_watches(&self, target_cluster: &TargetCluster) {
        if let Ok(cluster) = self.clusters.cluster(target_cluster) {
            let wants = self.demand().of(target_cluster);
            // Admission clears away the pods of the updates that it has let start.
            let admissions = self.clusters.admissions.snapshot();
            let mut slots =
                admissions.iter().flat_map(|all| all.iter()).flat_map(|record| &record.spec.slots);
            let has_slots = slots.any(|slot| TargetCluster::of_slot(slot) == *target_cluster);
            cluster.want(Wants { agents: wants.agents || has_slots, ..wants });
        }
    }

    fn demand(&self) -> MutexGuard<'_, Demand> {
        self.demand.lock()
    }

    fn started(&self) -> MutexGuard<'_, BTreeMap<Key, Started>> {
        self.started.lock()
    }

    fn wake_started(&self, target_cluster: &TargetCluster, concerns: impl Fn(&Started) -> bool) {
        for (key, _) in self
            .started()
            .iter()
            .filter(|(_, started)| started.target_cluster == *target_cluster && concerns(started))
        {
            self.waker.wake(key.clone());
        }
    }
}

fn slots_of(record: Option<&Cached<Full<Admission>>>) -> &[Slot] {
    record.map_or(&[], |record| &record.spec.slots)
}
