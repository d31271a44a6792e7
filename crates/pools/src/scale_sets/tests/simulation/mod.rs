//! Both planners, the follower's ledger and its census, under seeded faults.

mod azure;
mod checker;
mod others;
mod reads;

use std::fmt;

use refit_model::{Delivery, Fate, Recent, Run, Scenario, Store, Watches, simulate};
use refit_runtime::{Error, Key, Plan, Reconcile};
use serde_json::{Value, json};

use self::azure::Azure;
use self::checker::Fact;
use self::reads::Follower;
use super::world::{World, cloud_config, throwaway};
use crate::scale_sets::effect::{Edit, Effect};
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

/// Shows the version that an effect is pinned to.
#[derive(Clone)]
struct Request(Effect);

impl Scenario for Simulation {
    type Key = String;
    type Request = Request;
    type Memory = Option<Follower>;

    const KINDS: &[&str] = &["Pool", "Child", "Machine", "Node", "MachinePool", "Cluster", "Identity"];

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
        let children = watches.table::<crate::scale_sets::view::Child>(&self.world.store, "Child");
        let children = children.iter().flat_map(|all| all.iter()).map(|child| child.name().to_owned());
        ["p".to_owned()].into_iter().chain(children).collect()
    }

    fn plan(
        &self,
        follower: &mut Self::Memory,
        watches: &Watches,
        name: &String,
        reconcile: Reconcile<'_>,
    ) -> Plan<Request> {
        let (mut snapshot, key) = (self.world.snapshot_through(watches), Key::new("ns", name));
        if let Some(needs) = (name == "p").then(|| pool::Needs::of(&snapshot, &key)).flatten() {
            *follower = needs.wish.map(|wish| Follower::steered(follower.take(), wish));
        }
        snapshot.azure = follower.as_ref().map(|it| it.ledger.sight.clone()).unwrap_or_default();
        let Plan { effects, wake_at } = match name.as_str() {
            "p" => pool::plan(&snapshot, &key, reconcile, &throwaway()),
            _ => child::plan(&snapshot, &key, reconcile.now),
        };
        Plan { effects: effects.into_iter().map(Request).collect(), wake_at }
    }

    fn perform(
        &mut self,
        follower: &mut Self::Memory,
        Request(effect): Request,
        delivery: Delivery,
        run: &mut Run,
    ) -> Result<Option<Request>, Error> {
        let Effect::Send { write, why, .. } = &effect else {
            return delivery.fate.send(|| self.serve(effect, delivery, run)).map(|next| next.map(Request));
        };
        if follower.is_none() && delivery.fate != Fate::Late {
            return Err(Error::Outdated("its pool has changed".into()));
        }
        let answer = match delivery.fate.send(|| Ok(self.serve_arm(write, delivery, run))) {
            Err(Error::Failed(cause)) => Ok(Err(refit_azure::Error::Unreachable(cause))),
            answer => answer,
        };
        let now = self.world.store.now;
        follower.as_mut().map_or(Ok(()), |it| it.ledger.record_write(write, why, answer, now)).map(|()| None)
    }

    fn observe(&self, follower: &mut Self::Memory, run: &mut Run) -> bool {
        follower.as_mut().is_some_and(|follower| follower.read(self, run))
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
    /// The API server.
    fn serve(&mut self, effect: Effect, delivery: Delivery, run: &mut Run) -> Result<Option<Effect>, Error> {
        let store = &mut self.world.store;
        match effect {
            Effect::SavePool(edit) => {
                let listed = store.get("Pool", "p")["spec"]["providerIDList"].clone();
                let rest = save(store, "Pool", edit)?;
                self.judge_list(&listed, delivery, run);
                return Ok(rest.map(Effect::SavePool));
            }
            Effect::SaveChild(edit) => return Ok(save(store, "Child", edit)?.map(Effect::SaveChild)),
            Effect::CreateChild { key, object } => store.create("Child", &key.name, &object)?,
            Effect::DeleteChild(child) => store.delete_seen("Child", &child)?,
            Effect::DeleteMachine { machine, .. } => {
                store.delete_seen("Machine", &machine)?;
                if store.has("Machine", &machine.key.name) {
                    self.judge_removal(number(&machine.key.name), delivery, run);
                }
            }
            Effect::FollowCapacity { machine_pool, replicas } => {
                store.patch_seen("MachinePool", &machine_pool, &json!({"spec": {"replicas": replicas}}))?;
            }
            Effect::StoreCloudConfig { key, existing: None, metadata, text } => {
                store.create("Secret", &key.name, &cloud_config(&metadata, &text))?;
            }
            Effect::StoreCloudConfig { existing: Some(id), metadata, text, .. } => {
                store.patch_seen("Secret", &id, &cloud_config(&metadata, &text))?;
            }
            Effect::Send { .. } => unreachable!("it goes to Azure"),
        }
        Ok(None)
    }
}

/// The spec and the status are two requests. Returns the second, if it is still to come.
fn save(store: &mut Store, kind: &str, mut edit: Edit) -> Result<Option<Edit>, Error> {
    if edit.patch.is_null() {
        return store.patch_seen(kind, &edit.id, &json!({"status": edit.status})).map(|_| None);
    }
    edit.id = store.patch_seen(kind, &edit.id, &edit.patch.take())?;
    Ok(Some(edit).filter(|edit| !edit.status.is_null()))
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Effect::SavePool(edit) | Effect::SaveChild(edit) => {
                let part = if edit.patch.is_null() { "status" } else { "patch" };
                write!(f, "{part} of {}: {}", edit.id.key.name, self.0)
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
