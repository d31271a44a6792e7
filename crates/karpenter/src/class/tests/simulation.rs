//! A class's planner and facts under seeded faults. The checks read only the class's JSON.

use refit_model::{Delivery, Recent, Run, Scenario, Store, Watches, simulate};
use refit_runtime::{Error, Plan, Reconcile};

use super::*;

const CLASS: &str = "AKSNodeClass";
const CLAIM: &str = "NodeClaim";
const NAME: &str = "default";
const CLAIMS: [&str; 2] = ["plain", "drifted"];
const SERVERS: [&str; 3] = ["1.34.1", "1.34.2", "1.35.0"];
const RELEASES: [&str; 6] = ["1.0", "2.0", "3.0", "4.0", "5.0", "6.0"];

#[test]
fn classes_keep_their_promises() {
    simulate::<Simulation>(0..60, &["class released", "images change", "claim restamped"]);
}

struct Simulation {
    /// Its settings, and the cluster and the gallery that answer questions.
    world: World,
    store: Store,
    failing_until: jiff::Timestamp,
    facts: Recent<Unclaimed>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unclaimed;

#[derive(Default)]
struct Memory {
    facts: Facts,
    questions: Vec<Question>,
}

impl Scenario for Simulation {
    type Key = &'static str;
    type Request = Effect;
    type Memory = Memory;

    const KINDS: &[&str] = &[CLASS, CLAIM];

    fn begin(run: &mut Run) -> Self {
        let (world, store) = (World::new(&json!({})), Store::new("", at(0)));
        let mut this = Self { world, store, failing_until: at(0), facts: Recent::default() };
        this.check(run);
        this
    }

    fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    fn keys(&self, _: &Watches) -> Vec<&'static str> {
        vec![NAME]
    }

    fn plan(
        &self,
        memory: &mut Memory,
        watches: &Watches,
        name: &&str,
        reconcile: Reconcile<'_>,
    ) -> Plan<Effect> {
        let (Ok(classes), Ok(claims)) =
            (watches.table(&self.store, CLASS), watches.table(&self.store, CLAIM))
        else {
            return Plan::default();
        };
        let Some(class) = classes.get(&Key::unscoped(*name)) else { return Plan::default() };
        let around =
            Surroundings { settings: &self.world.settings, facts: &memory.facts, window: &Window::Always };
        let (effects, agenda) =
            plan(&Snapshot { mode: Mode::Own, class, claims: &claims, around }, reconcile.now);
        memory.questions = agenda.questions;
        Plan { effects, wake_at: agenda.wake_at }
    }

    fn perform(
        &mut self,
        _: &mut Memory,
        effect: Effect,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Effect>, Error> {
        delivery.fate.send(|| {
            let before = self.class().clone();
            let rest = self.store.apply_first(&effect)?;
            if effect.kind == Target::Claim {
                run.note("claim restamped", &effect.key);
            }
            self.judge(&before, delivery, run);
            Ok(rest)
        })
    }

    fn observe(&self, memory: &mut Memory, run: &mut Run) -> bool {
        let now = self.store.now;
        let asked: Vec<_> = memory.questions.extract_if(.., |_| run.soon(70)).collect();
        for question in &asked {
            let fails = (now < self.failing_until && !run.is_calm()) || run.fault(8);
            let answer = if fails { Err(failure(Reason::Other)) } else { Ok(self.world.answer_to(question)) };
            memory.facts.record(question.clone(), answer, now);
        }
        !asked.is_empty()
    }

    fn disturb(&mut self, run: &mut Run) {
        let old_stamp = json!({annotation::CLASS_HASH: "old", annotation::CLASS_HASH_VERSION: "v2"});
        if self.class().is_null() {
            run.note("class made", NAME);
            let metadata = json!({"finalizers": ["theirs"], "annotations": old_stamp});
            return self.store.edit(CLASS, NAME, &json!({"metadata": metadata, "spec": {"maxPods": 10}}));
        }
        let next =
            |all: &[&'static str], now: &'static str| all.iter().copied().find(|it| *it > now).unwrap_or(now);
        let (claim, is_deleting) = (run.pick(&CLAIMS), self.store.is_deleting(CLASS, NAME));
        let roll = run.below(200);
        match roll {
            0..10 => {
                let spec =
                    json!({"imageFamily": run.pick(&["Ubuntu", "AzureLinux"]), "maxPods": run.below(3) + 10});
                self.store.edit(CLASS, NAME, &json!({"spec": spec}));
            }
            10..16 => self.world.latest = next(&RELEASES, self.world.latest),
            16..18 => self.world.server = next(&SERVERS, self.world.server),
            18..22 => self.failing_until = run.within(90),
            22..25 => self.store.delete(CLASS, NAME),
            25..50 if !is_deleting && !self.store.has(CLAIM, claim) => {
                let conditions = if claim == "drifted" { json!([{"type": "Drifted"}]) } else { json!([]) };
                let (spec, status) = (
                    json!({"nodeClassRef": {"kind": CLASS, "name": NAME}}),
                    json!({"conditions": conditions}),
                );
                self.store.edit(
                    CLAIM,
                    claim,
                    &json!({"metadata": {"annotations": old_stamp}, "spec": spec, "status": status}),
                );
            }
            50..70 if is_deleting => self.store.remove(CLAIM, claim),
            70..120 if is_deleting && self.class()["metadata"]["finalizers"] == json!(["theirs"]) => {
                self.store.remove(CLASS, NAME);
            }
            _ => return,
        }
        let (server, latest, claims) = (self.world.server, self.world.latest, self.store.names(CLAIM));
        run.note("change", format_args!("number {roll}; now {server}, image {latest}, claims {claims:?}"));
    }

    fn evolve(&mut self, _: &mut Run) {}

    fn check(&mut self, run: &mut Run) {
        let unclaimed = self.store.names(CLAIM).is_empty().then_some(Unclaimed);
        self.facts.sample(self.store.now, unclaimed);
        run.require(
            4,
            self.class().is_null() || holds(self.class(), "theirs"),
            "someone else's finalizer is gone",
        );
        let drifted = &self.store.get(CLAIM, "drifted")["metadata"]["annotations"];
        let stays_drifted = drifted.is_null() || drifted["karpenter.azure.com/aksnodeclass-hash"] == "old";
        run.require(4, stays_drifted, "a claim that has drifted gets a new hash");
    }

    fn check_goal(&self, run: &mut Run) {
        let (class, is_claimed) = (self.class(), !self.store.names(CLAIM).is_empty());
        if class.is_null() || self.store.is_deleting(CLASS, NAME) {
            return run.require(6, is_claimed || !holds(class, FINALIZER), "the class's deletion is stuck");
        }
        let mut conditions = class["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        run.require(6, is_ready && holds(class, FINALIZER), "the class is not ready");
        run.require(6, class["status"]["kubernetesVersion"] == self.world.server, "the version is old");
        run.require(6, releases(class) == [self.world.latest; 3], "the images are old");
        let stamp = &class["metadata"]["annotations"]["karpenter.azure.com/aksnodeclass-hash-version"];
        run.require(6, stamp == "v3", "the class has an old hash");
    }
}

impl Simulation {
    fn class(&self) -> &Value {
        self.store.get(CLASS, NAME)
    }

    /// Karpenter replaces the nodes whose image a class no longer lists.
    fn judge(&self, before: &Value, delivery: Delivery, run: &mut Run) {
        let after = self.class();
        if holds(before, FINALIZER) && !holds(after, FINALIZER) {
            run.note("class released", NAME);
            run.require(5, self.facts.held(&Unclaimed, delivery.horizon), "a class in use is released");
        }
        let (old, new) = (releases(before), releases(after));
        if old != new {
            run.note("images change", format_args!("{new:?}"));
            run.require(5, new.len() == 3, "the list of images is partial");
            let is_same_family = family(before) == family(after);
            let goes_back = is_same_family && old.iter().zip(&new).any(|(old, new)| new < old);
            run.require(5, !goes_back, format_args!("the images go back from {old:?} to {new:?}"));
        }
        let version = |class: &Value| class["status"]["kubernetesVersion"].as_str().map(str::to_owned);
        run.require(5, version(before) <= version(after), "the Kubernetes version goes back");
    }
}

fn holds(class: &Value, finalizer: &str) -> bool {
    class["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(|it| it == finalizer))
}

fn releases(class: &Value) -> Vec<&str> {
    let images = class["status"]["images"].as_array().into_iter().flatten();
    images.filter_map(|image| image["id"].as_str()?.rsplit('/').next()).collect()
}

fn family(class: &Value) -> Option<&str> {
    class["status"]["images"][0]["id"].as_str()?.split("/versions/").next()
}
