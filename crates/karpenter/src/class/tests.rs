mod bad_input;
mod simulation;

use refit_azure::Reason;
use refit_azure::model::NodeImageVersion;
use refit_runtime::{Cached, Key, Table, Verb};
use serde_json::{Value, json};

use super::conditions::{IMAGES, LOCAL_DNS, SUBNETS, VALIDATION, VERSION};
use super::effect::{Effect, Target};
use super::facts::{Answer, Facts, Question};
use super::images::short_name;
use super::window::Window;
use super::{Snapshot, Surroundings, plan};
use crate::Mode;
use crate::agenda::Agenda;
use crate::fixtures::{GROUP, at, claim, class, failure, settings, subnet};
use crate::kinds::{FINALIZER, NodeClaim, NodeClass, annotation};
use crate::settings::ClassSettings;

const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;

/// One class, and a cluster and cloud that answer the planner's questions.
struct World {
    mode: Mode,
    settings: ClassSettings,
    class: Cached<NodeClass>,
    claims: Table<NodeClaim>,
    window: Window,
    facts: Facts,
    second: i64,
    server: &'static str,
    /// Of every definition. Empty for none.
    latest: &'static str,
    broken: fn(&Question) -> Option<Reason>,
    asked: Vec<Question>,
    findings: Vec<String>,
}

impl World {
    fn new(spec: &Value) -> Self {
        let encryption_set = format!("{GROUP}/providers/Microsoft.Compute/diskEncryptionSets/keys");
        Self {
            mode: Mode::Own,
            settings: settings(&[("NODE_OSDISK_DISKENCRYPTIONSET_ID", &encryption_set)]).classes.unwrap(),
            class: class(spec),
            claims: Table::default(),
            window: Window::Always,
            facts: Facts::default(),
            second: 10,
            server: "1.34.1",
            latest: "1.0",
            broken: |_| None,
            asked: Vec::new(),
            findings: Vec::new(),
        }
    }

    fn ready() -> Self {
        let mut world = Self::new(&json!({}));
        world.reconcile();
        world
    }

    fn plan(&self) -> (Vec<Effect>, Agenda<Question>) {
        let around = Surroundings { settings: &self.settings, facts: &self.facts, window: &self.window };
        plan(&Snapshot { mode: self.mode, class: &self.class, claims: &self.claims, around }, at(self.second))
    }

    /// Answers questions until there are none, then performs the class's effects and returns all.
    fn reconcile(&mut self) -> Vec<Effect> {
        self.asked.clear();
        let (mut effects, mut agenda) = self.plan();
        while !agenda.questions.is_empty() {
            assert!(effects.is_empty() || !agenda.pending);
            agenda.questions.dedup();
            agenda.questions.into_iter().for_each(|question| self.answer(question));
            (effects, agenda) = self.plan();
        }
        self.findings = agenda.findings.into_iter().map(|finding| finding.text).collect();
        if let Some(write) = effects.first()
            && write.kind == Target::Class
        {
            let class = &mut self.class.view;
            let metadata = &write.object_patch()["metadata"];
            if !write.status_patch().is_null() {
                class.status = serde_json::from_value(write.status_patch().clone()).unwrap();
            }
            class.finalizers =
                serde_json::from_value(metadata["finalizers"].clone()).unwrap_or(class.finalizers.clone());
            if let Some(hash) = metadata["annotations"][annotation::CLASS_HASH].as_str() {
                (class.stamped_hash, class.stamped_hash_version) = (Some(hash.into()), Some("v3".into()));
            }
        }
        effects
    }

    fn answer_to(&self, question: &Question) -> Answer {
        match question {
            Question::ServerVersion => Answer::Version(self.server.into()),
            Question::CommunityImage { .. } if self.latest.is_empty() => Answer::NoVersion,
            Question::CommunityImage { .. } => Answer::Version(self.latest.into()),
            Question::SharedImages { .. } => {
                let (os, sku, version) =
                    ("AKSUbuntu".into(), "2004fipscontainerd".into(), self.latest.into());
                Answer::Images(vec![NodeImageVersion { os, sku, version, ..NodeImageVersion::default() }])
            }
            Question::Subnet(_) | Question::EncryptionSet(_) => Answer::Readable,
        }
    }

    fn answer(&mut self, question: Question) {
        let answer = self.answer_to(&question);
        let answer = (self.broken)(&question).map_or(Ok(answer), |reason| Err(failure(reason)));
        self.facts.record(question.clone(), answer, at(self.second));
        self.asked.push(question);
    }

    fn after(&mut self, seconds: i64) -> Vec<Effect> {
        self.second += seconds;
        self.reconcile()
    }

    fn edit(&mut self, spec: &Value) {
        let NodeClass { spec, spec_hash, .. } = class(spec).view;
        self.class.view =
            NodeClass { spec, spec_hash, generation: self.class.generation + 1, ..self.class.view.clone() };
    }

    fn condition(&self, kind: &str) -> String {
        let condition =
            self.class.status.conditions.iter().find(|condition| condition.type_ == kind).unwrap();
        format!("{} {}", condition.status, condition.reason)
    }

    fn ready_message(&self) -> &str {
        &self.class.status.conditions.last().unwrap().message
    }

    fn first_image(&self) -> String {
        self.class.status.images.iter().flatten().map(short_name).next().unwrap_or_default()
    }

    fn asked_for(&self, wanted: fn(&Question) -> bool) -> bool {
        self.asked.iter().any(wanted)
    }
}

fn is_version(question: &Question) -> bool {
    *question == Question::ServerVersion
}

fn is_image(question: &Question) -> bool {
    matches!(question, Question::CommunityImage { .. } | Question::SharedImages { .. })
}

fn is_subnet(question: &Question) -> bool {
    matches!(question, Question::Subnet(_))
}

fn is_encryption_set(question: &Question) -> bool {
    matches!(question, Question::EncryptionSet(_))
}

const CLOSED: Window = Window::Between(jiff::Timestamp::MIN, jiff::Timestamp::MIN);

#[test]
fn a_new_class_gets_everything_at_once_and_then_nothing() {
    let mut world = World::new(&json!({}));
    world.class.view.finalizers = vec!["theirs".into()];
    assert_eq!(world.reconcile().len(), 1);
    assert_eq!(world.class.finalizers, ["theirs", FINALIZER]);
    assert_eq!(world.class.stamped_hash.as_deref(), Some("3440710265952292269"));
    let status = json!(world.class.status);
    assert_eq!(
        (&status["kubernetesVersion"], &status["localDNSState"]),
        (&json!("1.34.1"), &json!("Disabled"))
    );
    assert_eq!(world.first_image(), "2404gen2containerd/1.0");
    let passed = |kind| {
        json!({"type": kind, "status": "True", "reason": kind, "message": "", "observedGeneration": 1,
               "lastTransitionTime": "1970-01-01T00:00:10Z"})
    };
    assert_eq!(
        status["conditions"],
        json!([VERSION, IMAGES, SUBNETS, VALIDATION, LOCAL_DNS, "Ready"].map(passed))
    );
    assert_eq!(world.after(9 * DAY), []);
}

#[test]
fn each_answer_is_trusted_for_its_own_time_and_the_shortest_sets_the_wake_up() {
    assert_eq!(World::ready().plan().1.wake_at, Some(at(10 + 3 * MINUTE)));
    for (wanted, age) in [
        (is_version as fn(&Question) -> bool, 15 * MINUTE),
        (is_subnet, 3 * MINUTE),
        (is_encryption_set, 60 * MINUTE),
        (is_image, 3 * DAY),
    ] {
        let mut world = World::ready();
        world.after(age - 1);
        assert!(!world.asked_for(wanted), "{age}");
        world.after(1);
        assert!(world.asked_for(wanted), "{age}");
    }
}

#[test]
fn every_step_runs_when_one_fails() {
    let mut world = World::new(&json!({}));
    world.broken = |question| is_version(question).then_some(Reason::Other);
    world.reconcile();
    let unknown = "Unknown AwaitingReconciliation";
    assert_eq!([VERSION, IMAGES].map(|kind| world.condition(kind)), [unknown, unknown]);
    assert!([SUBNETS, VALIDATION, LOCAL_DNS].iter().all(|kind| world.condition(kind).starts_with("True")));
    assert_eq!(world.condition("Ready"), "Unknown ReconcilingDependents");
    assert_eq!(world.ready_message(), "KubernetesVersionReady=Unknown, ImagesReady=Unknown");
    assert_eq!(world.class.status.conditions[0].last_transition_time.0, world.class.created);
    assert_eq!(world.findings, ["cannot read the API server's version: it broke"]);
}

#[test]
fn an_edit_moves_the_generation_and_the_hash_but_no_time_and_no_foreign_condition() {
    let mut world = World::ready();
    let mut foreign = world.class.status.conditions[0].clone();
    (foreign.type_, foreign.status) = ("Theirs".into(), "False".into());
    world.class.view.status.conditions.push(foreign.clone());
    world.edit(&json!({"osDiskSizeGB": 128, "imageFamily": "Ubuntu"}));
    world.after(1);
    assert_eq!(world.class.stamped_hash.as_deref(), Some("11637731675550486674"));
    let (theirs, ours): (Vec<_>, Vec<_>) =
        world.class.status.conditions.iter().partition(|it| it.type_ == "Theirs");
    assert_eq!(theirs, [&foreign]);
    assert!(
        ours.iter().all(|it| (&*it.status, it.observed_generation, it.last_transition_time.0)
            == ("True", Some(2), at(10)))
    );
}

#[test]
fn a_verdict_on_an_older_spec_does_not_make_a_class_ready() {
    let mut world = World::ready();
    world.broken = |question| is_image(question).then_some(Reason::Other);
    world.edit(&json!({"imageFamily": "AzureLinux"}));
    world.reconcile();
    assert_eq!(
        (&*world.condition("Ready"), world.ready_message()),
        ("Unknown ReconcilingDependents", "ImagesReady=True")
    );
}

#[test]
fn a_higher_version_brings_the_latest_images_through_a_closed_window() {
    let mut world = World::ready();
    (world.window, world.latest, world.server) = (CLOSED, "2.0", "1.34.10");
    world.after(15 * MINUTE);
    assert_eq!(world.class.status.kubernetes_version.as_deref(), Some("1.34.10"));
    assert_eq!((&*world.first_image(), &*world.condition("Ready")), ("2404gen2containerd/2.0", "True Ready"));
}

#[test]
fn an_upgrade_whose_images_cannot_be_read_stops_launches() {
    let mut world = World::ready();
    world.server = "1.35.0";
    world.broken = |question| is_image(question).then_some(Reason::Other);
    world.after(15 * MINUTE);
    assert_eq!(
        [IMAGES, "Ready"].map(|kind| world.condition(kind)),
        ["False KubernetesUpgrade", "False UnhealthyDependents"]
    );
}

#[test]
fn a_lower_or_unreadable_version_is_not_adopted_unless_none_was_ready() {
    let mut world = World::ready();
    for (server, findings) in [("1.33.9", 0), ("next", 1)] {
        world.server = server;
        assert_eq!((world.after(15 * MINUTE).len(), world.findings.len()), (0, findings));
    }
    world.server = "1.33.9";
    world.class.view.status.conditions.retain(|condition| condition.type_ != VERSION);
    world.after(15 * MINUTE);
    assert_eq!(world.class.status.kubernetes_version.as_deref(), Some("1.33.9"));
}

#[test]
fn a_newer_image_waits_for_the_window_which_starts_with_a_fresh_look() {
    let mut world = World::ready();
    let start = 10 + 3 * DAY + MINUTE;
    (world.window, world.latest) = (Window::Between(at(start), at(start + MINUTE)), "2.0");
    assert_eq!(world.after(3 * DAY), []);
    assert_eq!(world.plan().1.wake_at.map(jiff::Timestamp::as_second), Some(start));
    world.latest = "3.0";
    world.after(MINUTE + 1);
    assert_eq!(world.first_image(), "2404gen2containerd/3.0");
    world.after(1);
    assert!(!world.asked_for(is_image));
}

#[test]
fn a_bad_window_counts_as_closed_is_reported_and_blocks_no_launch() {
    let mut world = World::ready();
    (world.window, world.latest) = (Window::Unknown("it is odd".into()), "2.0");
    world.edit(&json!({"maxPods": 30}));
    world.after(3 * DAY);
    assert_eq!((&*world.first_image(), &*world.condition("Ready")), ("2404gen2containerd/1.0", "True Ready"));
    assert_eq!(world.findings, ["the maintenance window counts as closed: it is odd"]);
}

#[test]
fn an_empty_gallery_clears_the_images_and_is_read_again_soon() {
    let mut world = World::ready();
    world.latest = "";
    world.after(3 * DAY);
    assert_eq!((&world.class.status.images, &*world.condition(IMAGES)), (&None, "False ImagesNotFound"));
    (world.latest, world.window) = ("2.0", CLOSED);
    world.after(5 * MINUTE);
    assert_eq!(world.first_image(), "2404gen2containerd/2.0");
}

#[test]
fn one_unreadable_definition_changes_no_image_and_is_not_remembered() {
    let mut world = World::ready();
    world.latest = "2.0";
    world.broken = |question| {
        matches!(question, Question::CommunityImage { definition, .. } if definition.name == "2404containerd")
            .then_some(Reason::Other)
    };
    assert_eq!(world.after(3 * DAY), []);
    assert_eq!(world.findings, ["cannot read the versions of the image 2404containerd: it broke"]);
    world.broken = |_| None;
    world.after(1);
    assert_eq!(world.first_image(), "2404gen2containerd/2.0");
}

#[test]
fn fips_needs_the_shared_gallery_whose_missing_definitions_are_skipped() {
    let mut world = World::ready();
    world.edit(&json!({"fipsMode": "FIPS"}));
    world.reconcile();
    assert_eq!((&world.class.status.images, &*world.condition(IMAGES)), (&None, "False SIGRequiredForFIPS"));
    world.settings.shared_galleries = Some("shared".into());
    world.reconcile();
    assert_eq!((&*world.first_image(), world.asked.len()), ("2004fipscontainerd/1.0", 1));
}

#[test]
fn a_passing_subnet_error_keeps_the_last_verdict_and_absence_does_not() {
    let mut world = World::ready();
    world.broken = |question| is_subnet(question).then_some(Reason::Other);
    assert_eq!(world.after(3 * MINUTE), []);
    assert_eq!(world.findings, ["cannot read the subnet: it broke"]);
    world.edit(&json!({"vnetSubnetID": subnet("net", "own", "b")}));
    world.reconcile();
    assert_eq!(world.condition(SUBNETS), "False SubnetUnknownError");
    world.broken = |question| is_subnet(question).then_some(Reason::NotFound);
    world.after(1);
    assert_eq!(
        (&*world.condition(SUBNETS), world.ready_message()),
        ("False SubnetNotFound", "SubnetsReady=False")
    );
    world.edit(&json!({"vnetSubnetID": subnet("net", "other", "b")}));
    world.reconcile();
    assert_eq!((&*world.condition(SUBNETS), world.asked_for(is_subnet)), ("False SubnetIDInvalid", false));
}

#[test]
fn only_a_refusal_to_show_the_encryption_set_fails_validation() {
    let mut world = World::ready();
    world.broken = |question| is_encryption_set(question).then_some(Reason::NotFound);
    assert_eq!(world.after(60 * MINUTE), []);
    world.broken = |question| is_encryption_set(question).then_some(Reason::Denied);
    world.after(MINUTE);
    assert_eq!(world.condition(VALIDATION), "False DiskEncryptionSetRBACMissing");
    world.broken = |_| None;
    world.after(MINUTE);
    assert_eq!(world.condition("Ready"), "True Ready");
}

#[test]
fn local_dns_follows_its_mode_and_preferred_keeps_what_was_enabled() {
    let mut world = World::ready();
    for (mode, state) in [
        ("Preferred", "Disabled"),
        ("Required", "Enabled"),
        ("Preferred", "Enabled"),
        ("Disabled", "Disabled"),
    ] {
        world.edit(&json!({"localDNS": {"mode": mode}}));
        world.reconcile();
        assert_eq!(world.class.status.local_dns_state.as_deref(), Some(state), "{mode}");
    }
    world.edit(&json!({"localDNS": {"mode": "Preferred"}}));
    world.broken = |question| is_version(question).then_some(Reason::Other);
    world.after(15 * MINUTE);
    assert_eq!(world.condition(LOCAL_DNS), "False CheckingClusterRequirementsFailed");
}

#[test]
fn a_schema_that_drops_the_local_dns_state_causes_no_endless_writes() {
    let mut world = World::ready();
    world.class.view.status.local_dns_state = None;
    assert_eq!(world.reconcile(), []);
}

#[test]
fn claims_move_to_a_new_hash_version_before_their_class_and_drifted_ones_keep_their_hash() {
    let mut world = World::ready();
    world.class.view.stamped_hash_version = Some("v2".into());
    let [plain, mut drifted, mut current, mut foreign] = ["a", "b", "c", "d"].map(claim);
    drifted.view.drift_judged = true;
    current.view.class_hash_version = Some("v3".into());
    foreign.view.class = Some("other".into());
    world.claims = [plain.clone(), drifted.clone(), current.clone(), foreign].into_iter().collect();

    let version = json!({"annotations": {annotation::CLASS_HASH_VERSION: "v3"}});
    let mut both = version.clone();
    both["annotations"][annotation::CLASS_HASH] = json!(world.class.spec_hash);
    let patch = |id, metadata: &Value| Verb::Patch(id, json!({"metadata": metadata}));
    let writes =
        |world: &mut World| world.reconcile().into_iter().map(|it| (it.kind, it.verb)).collect::<Vec<_>>();
    assert_eq!(
        writes(&mut world),
        [(Target::Claim, patch(plain.id, &both)), (Target::Claim, patch(drifted.id, &version))]
    );
    world.claims = [current].into_iter().collect();
    assert_eq!(writes(&mut world), [(Target::Class, patch(world.class.id.clone(), &both))]);
}

#[test]
fn a_deleting_class_keeps_its_finalizer_while_any_claim_might_use_it() {
    let mut world = World::ready();
    world.class.view.finalizers.push("theirs".into());
    world.class.view.deleting = true;
    world.claims = ["a", "b", "c", "d", "e", "f", "g"].map(claim).into_iter().collect();
    assert_eq!(world.reconcile(), []);
    assert_eq!(world.findings, ["the class stays until its NodeClaims are gone: a, b, c, d, e and 2 more"]);
    world.claims = Table::default();
    world.claims.insert_unreadable(Key::unscoped("odd"), String::new());
    assert_eq!(world.reconcile(), []);

    world.claims = Table::default();
    world.reconcile();
    assert_eq!(world.class.finalizers, ["theirs"]);
    assert_eq!(world.reconcile(), []);
}

#[test]
fn beside_karpenter_nothing_is_written_and_differences_are_told() {
    let mut world = World::ready();
    world.mode = Mode::Beside;
    world.class.view.status.conditions.retain(|condition| condition.type_ != VALIDATION);
    world.class.view.finalizers.clear();
    assert_eq!((world.reconcile().len(), world.findings.len()), (0, 0));

    world.server = "1.35.0";
    world.broken = |question| is_subnet(question).then_some(Reason::NotFound);
    world.edit(&json!({"security": {"trustedLaunch": {"vtpm": true}}}));
    assert_eq!(world.after(DAY), []);
    let subjects: Vec<_> =
        world.findings.iter().filter_map(|finding| Some(finding.split_once(':')?.0)).collect();
    assert_eq!(subjects, ["Kubernetes version", "images", "SubnetsReady", "Ready", "hash"]);
    assert_eq!(world.findings[2], "SubnetsReady: True, where Refit would write False (SubnetNotFound)");
}
