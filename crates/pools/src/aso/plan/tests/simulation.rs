//! A pool's planner under seeded faults, with people and ASO around it.

mod checker;

use jiff::Timestamp;
use refit_model::{Delivery, Fate, Named, Recent, Run, Scenario, Store, Watches, simulate};
use refit_runtime::{Error, Key, Kind, Plan, Reconcile};

use self::checker::Fact;
use super::world::*;
use crate::aso::effect::{Apply, Verb};
use crate::aso::plan::{Memory, plan};

const GROUP: &str = "ResourceGroup";
const AGENT_POOLS: [&str; 2] = ["p", "q"];
const MOST_NODES: u64 = 4;
/// Each object that the pool may embed.
const RESOURCES: [(&str, &str); 3] = [(AGENT_POOL, "p"), (AGENT_POOL, "q"), (GROUP, "g")];

#[test]
fn aso_managed_pools_keep_their_promises() {
    simulate::<Simulation>(0..80, &["pruned", "Node unlisted", "pool made again", "name taken"]);
}

struct Simulation {
    world: World,
    facts: Recent<Fact>,
    /// When each object was made, and in which term.
    made: Vec<(String, Timestamp, usize)>,
    /// Refit cannot know of what a late request made, nor a new leader of its predecessor's unseen writes.
    unknowable: Vec<String>,
}

impl Scenario for Simulation {
    type Key = &'static str;
    type Request = Effect;
    type Memory = Memory;

    const KINDS: &[&str] = &[POOL, "MachinePool", "Cluster", AGENT_POOL, GROUP, "Node"];

    fn begin(run: &mut Run) -> Self {
        let mut world = World::new();
        world.set(MANAGED_CLUSTER, "c", &json!({"status": {"nodeResourceGroup": "MC_c"}}));
        world.set(POOL, "p", &annotated("theirs", "kept"));
        let mut this = Self { world, facts: Recent::default(), made: Vec::new(), unknowable: Vec::new() };
        this.check(run);
        this
    }

    fn store(&mut self) -> &mut Store {
        &mut self.world.store
    }

    fn keys(&self, _: &Watches) -> Vec<&'static str> {
        vec!["p"]
    }

    fn plan(
        &self,
        memory: &mut Memory,
        watches: &Watches,
        name: &&str,
        reconcile: Reconcile<'_>,
    ) -> Plan<Effect> {
        let snapshot = self.world.snapshot(watches);
        let Some(pool) = snapshot.managed(Role::Pool).iter().find_map(|all| all.get(&Key::new("ns", *name)))
        else {
            *memory = Memory::default();
            return Plan::default();
        };
        let decision = plan(&snapshot, memory, reconcile, Role::Pool, pool);
        memory.blind_since = decision.blind_since;
        decision.plan
    }

    fn perform(
        &mut self,
        memory: &mut Memory,
        effect: Effect,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Effect>, Error> {
        let outcome = delivery.fate.send(|| self.serve(&effect, delivery, run));
        if let Effect::Apply(apply) = &effect {
            memory.hear(apply, &outcome, self.world.store.now);
        }
        outcome.map(|()| None)
    }

    fn forget(_: &mut Memory) {}

    fn observe(&self, _: &mut Memory, _: &mut Run) -> bool {
        false
    }

    fn disturb(&mut self, run: &mut Run) {
        if !self.world.store.has(POOL, "p") {
            if run.chance(30) {
                run.note("pool made again", "p");
                self.world.add_pool("p");
                self.world.set(POOL, "p", &annotated("theirs", "kept"));
            }
            return;
        }
        let mut resources = self.world.pool()["spec"]["resources"].clone();
        let mut embed = |change: &mut dyn FnMut(&mut Value)| {
            change(&mut resources);
            (POOL, "p", json!({"spec": {"resources": resources}}))
        };
        let (kind, name, patch) = match run.below(200) {
            0..8 => ("MachinePool", "p", json!({"spec": {"replicas": run.below(5)}})),
            8..11 => embed(&mut |all| all[0] = agent_pool(run.pick(&AGENT_POOLS))),
            11..14 if self.embedded()["count"] != 99 => {
                embed(&mut |all| all[0]["spec"]["enableAutoScaling"] = json!(run.chance(50)))
            }
            // With autoscaling on, a count would be no contradiction but the user's own wish.
            14 if self.embedded()["enableAutoScaling"] != true => {
                embed(&mut |all| all[0]["spec"]["count"] = json!(99))
            }
            15..23 => embed(&mut |all| {
                *all = if all[1].is_null() { json!([all[0], resource_group("g")]) } else { json!([all[0]]) };
            }),
            23..25 => ("Cluster", "c", json!({"spec": {"paused": true}})),
            25 => {
                run.note("deleted", "the pool");
                return self.world.store.delete(POOL, "p");
            }
            26..28 if !self.world.store.has(GROUP, "g") => {
                run.note("name taken", "g");
                let owner = json!({"kind": POOL, "name": "other", "uid": "other", "controller": true});
                (GROUP, "g", json!({"metadata": {"ownerReferences": [owner]}}))
            }
            28..38 if self.is_foreign(GROUP, "g") => {
                run.note("deleted", "the other pool's group");
                return self.world.remove(GROUP, "g");
            }
            38..58 if self.is_paused() => ("Cluster", "c", json!({"spec": {"paused": false}})),
            58..78 if self.embedded()["count"] == 99 => {
                embed(&mut |all| all[0]["spec"]["count"] = Value::Null)
            }
            78..88 if self.live()["spec"]["enableAutoScaling"] == true => {
                let name = self.embedded()["azureName"].as_str().unwrap();
                let name = AGENT_POOLS.into_iter().find(|it| *it == name).unwrap();
                (AGENT_POOL, name, json!({"status": {"count": run.below(5)}}))
            }
            _ => return,
        };
        run.note("edit", format_args!("{kind} {name} {patch}"));
        self.world.set(kind, name, &patch);
    }

    /// ASO, AKS and the garbage collector.
    fn evolve(&mut self, run: &mut Run) {
        for (kind, name) in RESOURCES {
            let live = self.world.get(kind, name).clone();
            if live.is_null() || self.is_foreign(kind, name) || !run.soon(40) {
                continue;
            }
            let (metadata, status) = (&live["metadata"], &live["status"]);
            let is_orphan = metadata["ownerReferences"][0]["uid"] != self.world.pool()["metadata"]["uid"];
            let is_deleting = self.world.store.is_deleting(kind, name);
            let size = live["spec"]["count"].as_u64().or(status["count"].as_u64()).unwrap_or_default();
            let nodes = if is_deleting { 0 } else { size };
            let is_skipped = !is_deleting && metadata["annotations"][RECONCILE_POLICY] == "skip";
            if metadata["finalizers"].is_null() {
                run.note("ASO takes charge", name);
                self.world.set(kind, name, &json!({"metadata": {"finalizers": ["aso"]}}));
            } else if is_orphan && !is_deleting {
                run.note("collected", name);
                self.world.store.delete(kind, name);
            } else if is_skipped || (kind == AGENT_POOL && self.move_a_node(name, nodes, run)) {
                // It is paused, or still at work.
            } else if is_deleting {
                run.note("ASO deleted", name);
                self.world.remove(kind, name);
            } else if status["conditions"][0]["observedGeneration"] != metadata["generation"]
                || status["count"] != size
            {
                run.note("ASO is done", name);
                self.world.succeed(kind, name, &json!({"count": size}));
            }
        }
    }

    fn check(&mut self, run: &mut Run) {
        self.check_state(run);
    }

    fn check_goal(&self, run: &mut Run) {
        self.check_end(run);
    }
}

impl Simulation {
    /// The API server.
    fn serve(&mut self, effect: &Effect, delivery: Delivery, run: &mut Run) -> Result<(), Error> {
        let (before, store) = (self.world.pool().clone(), &mut self.world.store);
        match effect {
            Effect::Write(write) => store.apply(write)?,
            Effect::Delete { kind, id } if store.has(kind.name(), &id.key.name) => {
                store.apply(&Named(kind.name()).delete(id))?;
                self.judge_pruning(kind.name(), &id.key.name, delivery, run);
            }
            Effect::Delete { .. } => {}
            Effect::Apply(apply) => {
                self.admit(apply)?;
                if apply.verb == Verb::Create {
                    self.made.push((apply.key.name.clone(), self.world.store.now, delivery.term));
                    let is_recorded = before["metadata"]["annotations"][OWNED_KINDS]
                        .to_string()
                        .contains(apply.kind.name());
                    let is_overtaken =
                        !is_recorded && delivery.term > 0 && delivery.horizon < delivery.planned_at;
                    if delivery.fate == Fate::Late || is_overtaken {
                        self.unknowable.push(apply.key.name.clone());
                    }
                }
                self.judge_apply(apply, delivery, run);
                self.world.perform(effect);
            }
            Effect::StoreKubeconfig(_) => unreachable!("a pool has none"),
        }
        let unseen =
            self.made.iter().filter(|(_, at, term)| *term < delivery.term && *at >= delivery.horizon);
        self.unknowable.extend(unseen.map(|(name, ..)| name.clone()));
        self.judge_list(&before, delivery, run);
        Ok(())
    }

    fn admit(&self, Apply { kind, key, object, .. }: &Apply) -> Result<(), Error> {
        let text = |field: &str| object["metadata"][field].as_str().map(str::to_owned);
        if let Some((uid, resource_version)) = text("uid").zip(text("resourceVersion")) {
            let seen = refit_runtime::Identity { key: key.clone(), uid, resource_version };
            self.world.store.ensure_unchanged(kind.name(), &seen)?;
        }
        let has_another = self.is_foreign(kind.name(), &key.name);
        if has_another { Err(Error::Failed("only one owner can be the controller".into())) } else { Ok(()) }
    }

    /// Returns whether one had to join or leave.
    fn move_a_node(&mut self, pool: &str, size: u64, run: &mut Run) -> bool {
        let mut nodes = (0..MOST_NODES).map(|place| (format!("{pool}{place}"), place < size));
        let Some((node, joins)) = nodes.find(|(node, wanted)| self.world.store.has("Node", node) != *wanted)
        else {
            return false;
        };
        run.note(if joins { "Node joins" } else { "Node leaves" }, &node);
        if joins {
            self.world.join(pool, &node)
        } else {
            self.world.remove("Node", &node)
        }
        true
    }
}
