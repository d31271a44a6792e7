use std::time::Duration;

use jiff::Timestamp;
use refit_model::{Store, Watches};
use refit_runtime::{Cached, EventKind, Key, Table};
use serde_json::{Value, json};

use super::gallery::{Galleries, Release, Releases};
use super::plan::{self, Hold, Snapshot};
use super::state::State;
use super::{hold, is_opted_in};
use crate::Mode;
use crate::agenda::Reading;
use crate::class::window::{CONFIG_MAP, END, START};
use crate::kinds::NodeClass;

const CLASS: &str = "AKSNodeClass";
const IMAGES: [&str; 2] = ["/CommunityGalleries/g/images/gen2", "/CommunityGalleries/g/images/arm"];
/// A Monday.
const FIRST: Timestamp = Timestamp::constant(1_767_571_200, 0);

struct World {
    store: Store,
    galleries: Galleries,
    events: Vec<String>,
    wake_at: Option<Timestamp>,
}

#[expect(clippy::needless_pass_by_value, reason = "tests read better without the borrow")]
impl World {
    /// Version 1.0 is a month old.
    fn new() -> Self {
        let store = Store::new("", FIRST);
        let mut world = Self { store, galleries: Galleries::new(), events: Vec::new(), wake_at: None };
        world.publish("1.0");
        world.wait(30 * 24 * 60);
        world
    }

    fn publish(&mut self, version: &str) {
        for image in IMAGES {
            let known = self.galleries.remove(image).map(|it| it.value.unwrap().all).unwrap_or_default();
            let release = Release { version: version.into(), published: Some(self.store.now) };
            self.galleries
                .insert(image.into(), Reading::new(Releases::new(known.into_iter().chain([release])), FIRST));
        }
    }

    /// With one Ready node. The keys of `policy` lack their prefix.
    fn add(&mut self, name: &str, policy: Value) {
        self.karpenter_sets(name, "1.34.0", "1.0");
        self.launch(name, &format!("{name}-old"), Some(true));
        self.annotate(name, policy);
    }

    fn annotate(&mut self, name: &str, policy: Value) {
        for (key, value) in policy.as_object().unwrap() {
            self.store.edit(
                CLASS,
                name,
                &json!({"metadata": {"annotations": {format!("refit.dev/image-{key}"): value}}}),
            );
        }
    }

    fn karpenter_sets(&mut self, name: &str, kubernetes: &str, version: &str) {
        let images = IMAGES.map(|image| json!({"id": format!("{image}/versions/{version}")}));
        let ready = json!({
            "type": "ImagesReady", "status": "True", "observedGeneration": 1, "reason": "", "message": "",
            "lastTransitionTime": FIRST,
        });
        let status = json!({"kubernetesVersion": kubernetes, "images": images, "conditions": [ready]});
        self.store.edit(CLASS, name, &json!({"metadata": {"generation": 1}, "spec": {}, "status": status}));
    }

    /// On the class's present image. Its node is Ready, not Ready or never registers.
    fn launch(&mut self, class: &str, name: &str, ready: Option<bool>) {
        let now = self.store.now;
        let claim = json!({
            "metadata": {"creationTimestamp": now},
            "spec": {"nodeClassRef": {"kind": CLASS, "name": class}},
            "status": {"nodeName": name, "imageID": self.store.get(CLASS, class)["status"]["images"][0]["id"]},
        });
        self.store.edit("NodeClaim", name, &claim);
        if let Some(ready) = ready {
            let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now});
            self.store.edit("Node", name, &json!({"status": {"conditions": [condition]}}));
        }
    }

    fn wait(&mut self, minutes: u64) {
        self.store.now += Duration::from_mins(minutes);
        self.settle();
    }

    fn table<T: refit_runtime::View>(&self, kind: &str) -> std::sync::Arc<Table<T>> {
        Watches::default().table(&self.store, kind).unwrap()
    }

    fn settle(&mut self) {
        for _ in 0..10 {
            let (classes, schedules) = (self.table::<NodeClass>(CLASS), self.table("ConfigMap"));
            let is_wanted = classes.iter().any(|class| is_opted_in(class, &classes));
            let mut writes = Vec::from_iter(hold::plan("", &schedules, is_wanted));
            self.wake_at = None;
            for class in classes.iter() {
                let snapshot = Snapshot {
                    class,
                    classes: &classes,
                    claims: &self.table("NodeClaim"),
                    nodes: Some(&self.table("Node")),
                    galleries: &self.galleries,
                    max_age: Duration::MAX,
                    hold: Hold::of(Mode::Beside, &schedules),
                    users_window: &hold::users_window(&schedules),
                };
                let (write, agenda) = plan::plan(&snapshot, self.store.now);
                writes.extend(write);
                self.wake_at = self.wake_at.into_iter().chain(agenda.wake_at).min();
            }
            if writes.is_empty() {
                return;
            }
            for write in writes {
                self.store.apply(&write).unwrap();
                let event = write.note.and_then(|note| note.event);
                self.events
                    .extend(event.map(|(EventKind::Normal(reason) | EventKind::Warning(reason))| reason));
            }
        }
        panic!("it never rests");
    }

    fn class(&self, name: &str) -> Cached<NodeClass> {
        self.table::<NodeClass>(CLASS).get(&Key::unscoped(name)).unwrap().clone()
    }

    /// Once settled. All of a class's definitions must have it.
    fn version(&mut self, name: &str) -> String {
        self.settle();
        let images = self.class(name).view.status.images.unwrap();
        assert_eq!(images[0].version(), images[1].version());
        images[0].version().to_owned()
    }

    fn outlook(&self, name: &str) -> String {
        let outlook = State::of(&self.class(name)).unwrap().outlook;
        format!("{}|{}|{}", outlook.next.unwrap_or_default(), outlook.when, outlook.note)
    }

    fn window(&self) -> &Value {
        &self.store.get("ConfigMap", CONFIG_MAP)["data"]
    }
}

#[test]
fn a_pin_holds_and_goes_back_while_other_classes_move_as_before() {
    let mut world = World::new();
    world.add("pinned", json!({"version": " 1.0\n"}));
    world.add("plain", json!({}));
    world.publish("2.0");
    assert_eq!([world.version("pinned"), world.version("plain")], ["1.0", "2.0"]);
    // As when someone opens the window for a moment.
    world.karpenter_sets("pinned", "1.34.0", "2.0");
    assert_eq!(world.version("pinned"), "1.0");
    for version in ["2.0", "1.0"] {
        world.annotate("pinned", json!({"version": version}));
        assert_eq!(world.version("pinned"), version);
    }
    world.annotate("pinned", json!({"version": null}));
    world.settle();
    assert!(world.window().is_null() && world.class("pinned").image_annotations.is_empty());
}

#[test]
fn the_users_window_still_gates_other_classes_and_comes_back() {
    let mut world = World::new();
    let at = |hours| json!(world.store.now + Duration::from_hours(hours));
    let (first, second) =
        (json!({START: at(1), END: at(2), "other": "x"}), json!({START: at(3), END: at(4), "other": "x"}));
    world.store.edit("ConfigMap", CONFIG_MAP, &json!({"data": first}));
    world.add("pinned", json!({"version": "1.0"}));
    world.add("plain", json!({}));
    world.publish("2.0");
    assert_eq!(world.version("plain"), "1.0");
    world.store.edit("ConfigMap", CONFIG_MAP, &json!({"data": second}));
    world.wait(90);
    assert_eq!(world.version("plain"), "1.0");
    world.wait(120);
    assert_eq!([world.version("pinned"), world.version("plain")], ["1.0", "2.0"]);
    world.store.remove(CLASS, "pinned");
    world.settle();
    assert_eq!(*world.window(), second);
}

#[test]
fn a_version_waits_for_its_age_and_then_for_a_window_however_many_follow_it() {
    let mut world = World::new();
    world.add("a", json!({"min-age": "7d", "window": "Sat 01:00-05:00; Sun 01:00-05:00"}));
    world.publish("2.0");
    world.wait(6 * 24 * 60);
    world.publish("3.0");
    assert_eq!(world.version("a"), "1.0");
    assert_eq!(world.outlook("a"), "2.0|at Sat 2026-02-14 01:00 UTC|");
    world.store.now = world.wake_at.unwrap();
    assert_eq!(world.version("a"), "2.0");
    assert_eq!(world.outlook("a"), "3.0|at Sat 2026-02-21 01:00 UTC|no node has it yet");
}

#[test]
fn an_architecture_whose_image_comes_later_catches_up() {
    let mut world = World::new();
    world.add("a", json!({"min-age": "0s"}));
    let late = world.galleries[IMAGES[1]].clone();
    world.publish("2.0");
    let complete = world.galleries.insert(IMAGES[1].into(), late).unwrap();
    world.settle();
    assert_eq!(
        json!(State::of(&world.class("a")).unwrap().current.images),
        json!({"gen2": "2.0", "arm": "1.0"})
    );
    world.galleries.insert(IMAGES[1].into(), complete);
    assert_eq!(world.version("a"), "2.0");
}

fn with_canary() -> World {
    let mut world = World::new();
    world.add("canary", json!({}));
    world.add("rest", json!({"canary": "canary"}));
    world.wait(61);
    world.publish("2.0");
    assert_eq!([world.version("canary"), world.version("rest")], ["2.0", "1.0"]);
    assert_eq!(world.outlook("rest"), "2.0|once it has soaked in canary|");
    world
}

#[test]
fn the_rest_follow_once_the_canarys_new_nodes_have_been_ready_through_the_soak() {
    let mut world = with_canary();
    world.wait(600);
    assert_eq!(world.version("rest"), "1.0", "old nodes prove nothing");
    world.launch("canary", "new", Some(true));
    world.publish("3.0");
    world.wait(59);
    assert_eq!([world.version("canary"), world.version("rest")], ["2.0", "1.0"]);
    world.launch("canary", "slow", None);
    world.wait(2);
    assert_eq!(world.version("rest"), "1.0");
    world.launch("canary", "slow", Some(true));
    assert_eq!([world.version("canary"), world.version("rest")], ["3.0", "2.0"]);
}

#[test]
fn a_canary_whose_nodes_do_not_join_goes_back_and_that_version_is_never_taken() {
    for node in [None, Some(false)] {
        let mut world = with_canary();
        world.launch("canary", "new", node);
        world.wait(9);
        assert_eq!(world.version("canary"), "2.0");
        world.store.now = world.wake_at.unwrap();
        assert_eq!([world.version("canary"), world.version("rest")], ["1.0", "1.0"]);
        assert_eq!(world.events.last().unwrap(), "ImageRolledBack");
        assert_eq!(
            world.outlook("canary"),
            "|when AKS publishes one|went back from 2.0, whose nodes did not become Ready"
        );
        assert_eq!(world.outlook("rest"), "|when AKS publishes one|");
        world.wait(10_000);
        world.publish("3.0");
        assert_eq!([world.version("canary"), world.version("rest")], ["3.0", "1.0"]);
    }
}

#[test]
fn a_class_that_waits_longer_than_its_canary_still_moves_unless_the_canary_was_taken_back() {
    for (pin, expected) in [(Value::Null, "2.0"), (json!("1.0"), "1.0")] {
        let mut world = with_canary();
        world.annotate("rest", json!({"min-age": "10d"}));
        for next in ["3.0", "4.0"] {
            world.launch("canary", next, Some(true));
            world.wait(4 * 24 * 60);
            world.publish(next);
            world.settle();
        }
        world.annotate("canary", json!({"version": pin}));
        world.settle();
        world.wait(3 * 24 * 60);
        assert_eq!(world.version("rest"), expected);
    }
}

#[test]
fn one_bad_node_among_good_ones_undoes_nothing_and_proves_nothing() {
    let mut world = with_canary();
    for (name, ready) in [("a", true), ("b", true), ("c", false)] {
        world.launch("canary", name, Some(ready));
    }
    world.wait(120);
    assert_eq!([world.version("canary"), world.version("rest")], ["2.0", "1.0"]);
    assert!(world.outlook("canary").ends_with("waiting for the node of c to be Ready"));
}

#[test]
fn a_kubernetes_upgrade_brings_its_images_past_any_policy() {
    let mut world = World::new();
    world.add("pinned", json!({"version": "1.0"}));
    world.add("slow", json!({"min-age": "7d"}));
    world.settle();
    world.publish("2.0");
    for name in ["pinned", "slow"] {
        world.karpenter_sets(name, "1.35.0", "2.0");
        assert_eq!(world.version(name), "2.0");
    }
    world.publish("3.0");
    assert_eq!(world.version("pinned"), "2.0");
    assert!(
        world.outlook("pinned").contains("the pin 1.0 lapsed with the upgrade to Kubernetes 1.35.0; pin 2.0")
    );
}

#[test]
fn a_new_class_starts_at_what_its_policy_allows_but_one_with_nodes_never_goes_down() {
    let mut world = World::new();
    world.publish("2.0");
    for name in ["new", "used"] {
        world.karpenter_sets(name, "1.34.0", "2.0");
        world.annotate(name, json!({"min-age": "7d"}));
    }
    world.launch("used", "node", Some(true));
    assert_eq!([world.version("new"), world.version("used")], ["1.0", "2.0"]);
}

#[test]
fn a_mistake_holds_the_class_where_it_is_and_names_the_fix() {
    for (policy, fix) in [
        (json!({"version": "latest"}), "give a version such as"),
        (json!({"version": "9.9"}), "the gallery has no gen2 9.9"),
        (json!({"min-age": "7"}), "give a duration such as 7d"),
        (json!({"min-age": "-1d"}), "give a duration such as 7d"),
        (json!({"window": "Caturday 01:00-02:00"}), "Caturday"),
        (json!({"window": ""}), "give 1 to 32 windows"),
        (json!({"join-timeout": "20m"}), "give 1s to 14m"),
        (json!({"canary": "a"}), "leads back to this class"),
        (json!({"canary": "nobody"}), "there is no AKSNodeClass nobody"),
        (json!({"verison": "1.0"}), "Refit knows image-version"),
    ] {
        let mut world = World::new();
        world.add("a", policy);
        world.publish("2.0");
        assert_eq!(world.version("a"), "1.0");
        assert!(world.outlook("a").contains(fix), "{}", world.outlook("a"));
    }
}
