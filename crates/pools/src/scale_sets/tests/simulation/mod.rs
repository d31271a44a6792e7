//! Both planners, the poller's ledger and its census, under seeded faults.

mod azure;
mod checker;
mod others;
mod reads;

use std::fmt;

use refit_model::{Delivery, Fate, Recent, Run, Scenario, Store, Watches, simulate};
use refit_runtime::{Error, Key, Plan, Reconcile, Verb, Write};
use serde_json::{Value, json};

use self::azure::Azure;
use self::checker::Fact;
use self::reads::Poller;
use super::world::{World, throwaway};
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::names::{CHILD_KIND, POOL_KIND};
use crate::scale_sets::{child, pool};

#[test]
fn scale_set_pools_keep_their_promises() {
    let expected =
        ["budgeted removal", "VM deleted", "allocation fails", "pool made again", "page skips a VM"];
    simulate::<Simulation>(0..60, &expected);
}

struct Simulation {
    world: World,
    azure: Azure,
    facts: Recent<Fact>,
    /// The VMs whose Machines Refit has spent the budget on. No lag excuses it from knowing that.
    removed: Vec<usize>,
}

/// Displays briefly, for the history.
#[derive(Clone)]
struct Request(Effect);

impl Scenario for Simulation {
    type Key = String;
    type Request = Request;
    type Memory = Option<Poller>;

    const KINDS: &[&str] = &[POOL_KIND, CHILD_KIND, "Machine", "Node", "MachinePool", "Cluster", "Identity"];

    fn begin(run: &mut Run) -> Self {
        let mut world = World::new(run.below(3) + 2);
        world.edit_pool(json!({"metadata": {"annotations": {"theirs": "kept"}}}));
        if run.chance(80) {
            world.run();
        }
        for name in world.store.names("Machine") {
            world.edit("Machine", &name, json!({"metadata": {"finalizers": ["drain"]}}));
        }
        let azure = Azure::under(&mut world);
        let mut this = Self { world, azure, facts: Recent::default(), removed: Vec::new() };
        this.check(run);
        this
    }

    fn store(&mut self) -> &mut Store {
        &mut self.world.store
    }

    fn keys(&self, watches: &Watches) -> Vec<String> {
        let children = watches.table::<crate::scale_sets::view::Child>(&self.world.store, CHILD_KIND);
        let children = children.iter().flat_map(|all| all.iter()).map(|child| child.name().to_owned());
        ["p".to_owned()].into_iter().chain(children).collect()
    }

    fn plan(
        &self,
        poller: &mut Self::Memory,
        watches: &Watches,
        name: &String,
        reconcile: Reconcile<'_>,
    ) -> Plan<Request> {
        let (mut snapshot, key) = (self.world.snapshot_through(watches), Key::new("ns", name));
        if let Some(needs) = (name == "p").then(|| pool::Needs::of(&snapshot, &key)).flatten() {
            *poller = needs.poll_spec.map(|poll_spec| Poller::steered(poller.take(), poll_spec));
        }
        snapshot.azure = poller.as_ref().map(|it| it.ledger.cache.clone()).unwrap_or_default();
        let Plan { effects, wake_at } = match name.as_str() {
            "p" => pool::plan(&snapshot, &key, reconcile, &throwaway()),
            _ => child::plan(&snapshot, &key, reconcile.now),
        };
        Plan { effects: effects.into_iter().map(Request).collect(), wake_at }
    }

    fn perform(
        &mut self,
        poller: &mut Self::Memory,
        Request(effect): Request,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Request>, Error> {
        let (write, why) = match &effect {
            Effect::Write(write) | Effect::DeleteMachine { write, .. } => {
                return delivery.fate.send(|| self.serve(write, delivery, run));
            }
            Effect::Send { write, why, .. } => (write, why),
        };
        if poller.is_none() && delivery.fate != Fate::Late {
            return Err(Error::Outdated("its pool has changed".into()));
        }
        let answer = match delivery.fate.send(|| Ok(self.serve_arm(write, delivery, run))) {
            Err(Error::Failed(cause)) => Ok(Err(refit_azure::Error::Unreachable(cause))),
            answer => answer,
        };
        let now = self.world.store.now;
        poller.as_mut().map_or(Ok(()), |it| it.ledger.record_write(write, why, answer, now)).map(|()| None)
    }

    fn observe(&self, poller: &mut Self::Memory, run: &mut Run) -> bool {
        poller.as_mut().is_some_and(|poller| poller.read(self, run))
    }

    fn disturb(&mut self, run: &mut Run) {
        self.play_people(run);
        self.play_mishaps(run);
    }

    fn evolve(&mut self, run: &mut Run) {
        self.finish_operations(run);
        self.play_kubelets(run);
        self.play_cluster_api(run);
    }

    fn check(&mut self, run: &mut Run) {
        self.check_state(run);
    }

    fn check_goal(&self, run: &mut Run) {
        self.check_end(run);
    }
}

impl Simulation {
    /// The API server. Returns the second request of a write that takes two.
    fn serve(
        &mut self,
        write: &Write<Target>,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Request>, Error> {
        let store = &mut self.world.store;
        let listed = store.get(POOL_KIND, "p")["spec"]["providerIDList"].clone();
        let rest = store.apply_first(write)?;
        match write.kind {
            Target::Pool => self.judge_list(&listed, delivery, run),
            Target::Machine if store.has("Machine", &write.key.name) => {
                self.judge_removal(number(&write.key.name), delivery, run);
            }
            _ => {}
        }
        Ok(rest.map(|write| Request(Effect::Write(write))))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Effect::Write(write) if matches!(write.verb, Verb::PatchStatus(..)) => {
                write!(f, "status: {write}")
            }
            Effect::Send { why, .. } => f.write_str(why),
            other => other.fmt(f),
        }
    }
}

/// Of the VM that a name or an ID stands for.
fn number(name: &str) -> usize {
    name.rsplit(['-', '/']).next().unwrap().parse().unwrap()
}

fn count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

fn state(resource: &Value) -> &str {
    resource["properties"]["provisioningState"].as_str().unwrap_or_default()
}

fn image(vm: &Value) -> &Value {
    &vm["properties"]["storageProfile"]["imageReference"]["id"]
}
