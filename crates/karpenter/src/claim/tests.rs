mod bad_input;
mod simulation;

use proptest::prelude::*;
use refit_azure::{Reason, ResourceId};
use refit_model::odd;
use refit_runtime::{Cached, Key, Table};
use serde_json::json;

use super::effect::{Annotations, Effect};
use super::inventory::{Audit, Inventory, Notes, Refusal, State};
use super::plan::{Decision, Snapshot, Subject, plan};
use super::{disagreement, instance};
use crate::agenda::Reading;
use crate::fixtures::{GROUP, POOL, at, claim, class, failure, identity, settings, vm};
use crate::kinds::{NodeClaim, NodeClass, annotation};
use crate::{Mode, Recipe, Settings};

/// One claim, `a`, and what is known of Azure.
struct World {
    settings: Settings,
    claim: Cached<NodeClaim>,
    classes: Table<NodeClass>,
    audit: Audit,
    notes: Notes,
    disagreement: bool,
    second: i64,
}

const NIC: usize = 0;
const DISK: usize = 1;
const BILLING: usize = 2;

impl World {
    /// The identity `logs` and the tag `team=red` are wanted, and everywhere. The claim has no hash.
    fn new() -> Self {
        let mut world = Self {
            settings: settings(&[("NODE_IDENTITIES", &identity("logs"))]),
            claim: claim("a"),
            classes: [class(&json!({"tags": {"team": "red"}}))].into_iter().collect(),
            audit: Audit::default(),
            notes: Notes::default(),
            disagreement: false,
            second: 0,
        };
        world.claim.view.managed_tags = ["team".into()].into();
        let Subject { goal, instance } = world.subject();
        let tagged = State { tags: goal.tags.unwrap().wanted, ..State::default() };
        for id in instance.parts.iter().chain([&instance.main]) {
            world.audit.resources.insert(id.clone(), Reading::new(Some(tagged.clone().into()), at(0)));
        }
        world.edit(&vm("a"), |vm| vm.identity.user_assigned = goal.identities);
        world
    }

    fn stamped(mut self) -> Self {
        self.claim.view.update_hash = Some(self.subject().goal.hash);
        self
    }

    fn subject(&self) -> Subject {
        Subject::of(&self.settings, &self.claim, &self.classes).unwrap().unwrap()
    }

    fn part(&self, place: usize) -> ResourceId {
        self.subject().instance.parts[place].clone()
    }

    fn state(&self, id: &ResourceId) -> &State {
        Inventory { audit: &self.audit, notes: &self.notes }.state(id).unwrap()
    }

    fn edit(&mut self, id: &ResourceId, change: impl FnOnce(&mut State)) {
        let mut state = self.state(id).clone();
        change(&mut state);
        self.notes.readings.remove(id);
        self.audit.resources.insert(id.clone(), Reading::new(Some(state.into()), at(0)));
    }

    fn set_class_tags(&mut self, tags: &serde_json::Value) {
        self.classes.insert(class(&json!({"tags": tags})));
    }

    fn decide(&self) -> Decision {
        let Self { settings, claim, classes, audit, notes, disagreement, second } = self;
        let inventory = Inventory { audit, notes };
        plan(&Snapshot { settings, claim, classes, inventory, disagreement: *disagreement }, at(*second))
    }

    /// Everything that the planner wants, in few words.
    fn steps(&self) -> Vec<String> {
        let Decision { effects, agenda, .. } = self.decide();
        let effects = effects.iter().map(|effect| match effect {
            Effect::Update { update, .. } => update.difference(),
            Effect::Annotate { annotations, .. } if annotations.contains_key(annotation::UPDATE_HASH) => {
                "stamp".into()
            }
            Effect::Annotate { .. } => "record".into(),
        });
        let reads = agenda.questions.iter().map(|id| format!("read {}", instance::label(id)));
        effects.chain(reads).chain(agenda.findings.into_iter().map(|finding| finding.text)).collect()
    }

    /// What the VM's PATCH would carry.
    fn patch(&self) -> String {
        let start = format!("PATCH {} ", vm("a"));
        self.decide()
            .effects
            .iter()
            .find_map(|effect| effect.to_string().strip_prefix(&start).map(str::to_owned))
            .unwrap()
    }

    fn perform(&mut self, effect: &Effect) {
        match effect {
            Effect::Annotate { annotations, .. } => self.annotate(annotations),
            Effect::Update { update, intent, .. } => {
                self.annotate(intent);
                self.notes.record_success(update, at(self.second));
            }
        }
    }

    fn annotate(&mut self, annotations: &Annotations) {
        for (&name, value) in annotations {
            let list = || value.as_ref().map(|list| serde_json::from_str(list).unwrap()).unwrap_or_default();
            match name {
                annotation::MANAGED_TAGS => self.claim.view.managed_tags = list(),
                annotation::ADDED_IDENTITIES => self.claim.view.added_identities = list(),
                _ => self.claim.view.update_hash.clone_from(value),
            }
        }
    }

    fn settle(&mut self) {
        self.decide().effects.iter().for_each(|effect| self.perform(effect));
        assert_eq!(self.steps(), NOTHING);
    }
}

const NOTHING: [&str; 0] = [];

fn without_identities() -> World {
    let mut world = World::new();
    world.edit(&vm("a"), |vm| vm.identity.user_assigned.clear());
    world
}

#[test]
fn the_hash_is_stamped_even_if_nothing_differed_but_only_from_a_young_reading() {
    let mut world = World::new();
    assert_eq!(world.steps(), ["stamp"]);
    world.second = 60;
    assert_eq!(world.steps(), ["read VM aks-a"]);
}

#[test]
fn an_audit_from_before_the_claim_says_nothing_of_its_vm() {
    let mut world = World::new();
    (world.notes.created, world.second) = (at(1), 1);
    assert_eq!(world.steps(), ["read VM aks-a"]);
}

#[test]
fn a_matching_hash_costs_no_request_for_that_vm() {
    let mut world = World::new().stamped();
    world.second = 9999;
    assert_eq!(world.steps(), NOTHING);
    world.audit.resources.clear();
    assert_eq!(world.steps(), NOTHING);
}

#[test]
fn a_claim_that_is_going_or_has_no_instance_or_is_not_azures_is_skipped() {
    let changes: [fn(&mut NodeClaim); 3] =
        [|it| it.deleting = true, |it| it.provider_id = None, |it| it.class = None];
    for change in changes {
        let mut world = without_identities();
        change(&mut world.claim.view);
        assert_eq!(world.steps(), NOTHING);
    }
}

#[test]
fn a_class_that_is_going_missing_or_unreadable_is_named() {
    let mut world = without_identities();
    let mut going = class(&json!({}));
    going.view.deleting = true;
    world.classes.insert(going);
    assert_eq!(world.steps(), ["the claim is not updated: its AKSNodeClass default is being deleted"]);
    world.classes.insert_unreadable(Key::unscoped("default"), "bad".into());
    assert_eq!(world.steps(), ["the claim is not updated: its AKSNodeClass default cannot be read: bad"]);
    world.classes = Table::default();
    assert_eq!(world.steps(), ["the claim is not updated: its AKSNodeClass default does not exist"]);
}

#[test]
fn nothing_is_sent_before_registration() {
    let mut world = without_identities();
    world.claim.view.registered = false;
    world.set_class_tags(&json!({"team": "blue"}));
    assert_eq!(world.steps(), [""; 0]);
    world.settings.options.recipe = Recipe::Identities;
    assert_eq!(world.steps(), [""; 0]);
    world.claim.view.registered = true;
    assert_eq!(world.steps(), ["VM aks-a lacks identity logs", "stamp"]);
}

#[test]
fn only_the_missing_identity_is_sent_and_a_system_identity_survives() {
    let mut world = without_identities();
    let body = |kind| json!({"identity": {"type": kind, "userAssignedIdentities": {identity("logs"): {}}}});
    world.edit(&vm("a"), |vm| vm.identity.user_assigned = [identity("theirs").parse().unwrap()].into());
    assert_eq!(world.patch(), body("UserAssigned").to_string());
    assert_eq!(format!("{:#}", world.decide().effects[0]), "update VM aks-a");
    world.edit(&vm("a"), |vm| (vm.identity.system_assigned, vm.etag) = (true, Some("\"7\"".into())));
    assert_eq!(world.patch(), format!("(If-Match: \"7\") {}", body("SystemAssigned, UserAssigned")));
}

#[test]
fn letter_case_makes_no_difference_in_ids_and_tag_names() {
    let mut world = World::new().stamped();
    world.claim.view.provider_id = Some(format!("azure://{}", vm("a").as_str().to_uppercase()));
    world.edit(&vm("a"), |vm| {
        vm.identity.user_assigned = [identity("logs").to_uppercase().parse().unwrap()].into();
        vm.tags = vm.tags.iter().map(|(name, value)| (name.to_uppercase(), value)).collect();
    });
    assert_eq!(world.steps(), NOTHING);
}

#[test]
fn an_identity_goes_only_if_refit_added_it_and_removal_is_on() {
    let mut world = without_identities();
    world.settle();
    world.edit(&vm("a"), |vm| vm.identity.user_assigned.extend(identity("theirs").parse()));
    world.settings = settings(&[]);
    assert_eq!(world.steps(), ["stamp"]);
    world.settle();

    world.settings.options.remove_identities = true;
    let body =
        json!({"identity": {"type": "UserAssigned", "userAssignedIdentities": {identity("logs"): null}}});
    assert_eq!(world.patch(), body.to_string());
    world.settle();
    assert!(world.claim.added_identities.is_empty());
}

#[test]
fn tags_reach_each_resource_in_order_with_the_vm_last() {
    let mut world = World::new();
    world.settings.script_extension = true;
    world.set_class_tags(&json!({"team": "blue"}));
    assert_eq!(world.steps(), ["read extension cse-agent-karpenter"]);

    world.notes.record(
        &world.part(BILLING + 1),
        Ok(Some(world.state(&world.part(NIC)).clone().into())),
        at(0),
    );
    let order = [
        "NIC aks-a",
        "disk aks-a",
        "extension computeAksLinuxBilling",
        "extension cse-agent-karpenter",
        "VM aks-a",
    ];
    let mut expected = order.map(|resource| format!("{resource} has tag team=red, not blue")).to_vec();
    expected.push("stamp".into());
    assert_eq!(world.steps(), expected);
}

#[test]
fn a_part_that_does_not_exist_is_passed_over_and_one_that_cannot_be_read_is_not() {
    let mut world = World::new();
    world.edit(&vm("a"), |vm| drop(vm.tags.remove("team")));
    world.notes.record(&world.part(BILLING), Ok(None), at(0));
    world.notes.record(&world.part(DISK), Err(failure(Reason::Other)), at(0));
    assert_eq!(world.steps(), ["cannot read disk aks-a: it broke"]);
    world.notes.record(&world.part(DISK), Ok(None), at(0));
    assert_eq!(world.steps(), ["VM aks-a lacks tag team=red", "stamp"]);
}

#[test]
fn an_extension_whose_read_failed_is_not_forgotten() {
    let mut world = World::new().stamped();
    world.notes.record(&world.part(BILLING), Err(failure(Reason::Other)), at(0));
    assert_eq!(world.steps(), ["cannot read extension computeAksLinuxBilling: it broke"]);
}

#[test]
fn an_audit_finds_what_a_matching_hash_hides() {
    let mut world = without_identities().stamped();
    world.edit(&world.part(DISK), |disk| drop(disk.tags.remove("team")));
    assert_eq!(world.steps(), ["disk aks-a lacks tag team=red", "VM aks-a lacks identity logs"]);
}

#[test]
fn a_change_that_was_cut_short_and_taken_back_is_undone_on_the_extension_first() {
    let mut world = World::new().stamped();
    for place in [NIC, BILLING] {
        world.edit(&world.part(place), |part| part.tags.insert("team", "blue"));
    }
    let undone = ["extension computeAksLinuxBilling", "NIC aks-a"];
    assert_eq!(world.steps(), undone.map(|part| format!("{part} has tag team=blue, not red")));
    world.audit.resources.remove(&world.part(BILLING));
    assert_eq!(world.steps(), ["read extension computeAksLinuxBilling"]);
}

#[test]
fn after_a_write_without_an_answer_no_name_is_forgotten_until_the_resource_is_read() {
    for id in [World::new().part(NIC), vm("a")] {
        let mut world = World::new().stamped();
        world.claim.view.managed_tags.insert("brief".into());
        let update = super::Update::again(&id, &world.state(&id).clone().into());
        world.notes.record_refusal(&update, &refit_azure::Error::Unreachable(String::new()), at(0));
        assert_eq!(world.steps(), [format!("read {}", instance::label(&id))]);
    }
}

#[test]
fn a_dropped_tag_is_removed_and_other_peoples_stay() {
    let mut world = World::new();
    world.edit(&vm("a"), |vm| vm.tags.insert("backup", "daily"));
    world.set_class_tags(&json!({"cost": "1"}));
    assert_eq!(world.steps()[..2], ["record", "NIC aks-a lacks tag cost=1; still has tag team"]);
    world.settle();
    let tags = &world.state(&vm("a")).tags;
    assert_eq!([tags.get("backup"), tags.get("cost"), tags.get("team")], [Some("daily"), Some("1"), None]);
    assert_eq!(world.claim.managed_tags, ["cost".into()].into());
}

#[test]
fn a_name_is_forgotten_only_when_every_part_is_known_to_lack_it() {
    let mut world = World::new().stamped();
    world.claim.view.managed_tags.insert("old".into());
    assert_eq!(world.steps(), ["record"]);
    world.audit.resources.remove(&world.part(DISK));
    assert_eq!(world.steps(), ["read disk aks-a"]);
}

#[test]
fn more_tags_than_azure_allows_are_reported_and_not_sent() {
    let mut world = World::new();
    world.edit(&vm("a"), |vm| vm.tags = (0..48).map(|number| (number.to_string(), "")).collect());
    assert_eq!(world.steps(), ["cannot tag VM aks-a: 52 tags are too many: Azure allows 50"]);
}

#[test]
fn a_404_is_final_until_an_audit_lists_the_vm() {
    let mut world = World::new();
    let listed = world.audit.resources.remove(&vm("a")).unwrap();
    assert_eq!(world.steps(), ["read VM aks-a"]);
    world.notes.record(&vm("a"), Ok(None), at(0));
    world.second = 1_000_000;
    assert_eq!(world.steps(), ["VM aks-a does not exist"]);
    world.audit.resources.insert(vm("a"), Reading { at: at(world.second), ..listed });
    assert_eq!(world.steps(), ["stamp"]);
}

#[test]
fn a_provider_id_cannot_lead_refit_elsewhere() {
    let in_scale_set =
        format!("azure://{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/s/virtualMachines/0");
    let ours = vm("a").provider_id();
    for (provider_id, cause) in [
        (ours.replace("/sub/", "/other/"), "is outside"),
        (ours.replace("/nodes/", "/other/"), "is outside"),
        (in_scale_set, "names no VM"),
        (format!("{ours}/extensions/x"), "names no VM"),
        (format!("{ours}/.."), "names no VM"),
        ("aws:///i-0123".to_owned(), "names no VM"),
    ] {
        let mut world = without_identities();
        world.claim.view.provider_id = Some(provider_id);
        assert!(matches!(&world.steps()[..], [only] if only.contains(cause)), "{:?}", world.steps());
    }
}

#[test]
fn a_machine_must_be_in_the_configured_pool() {
    let mut world = World::new();
    world.claim.view.machine_id = Some(format!("{POOL}/machines/m"));
    assert_eq!(world.steps(), ["read machine m"]);
    world.claim.view.machine_id = Some(format!("{POOL}2/machines/m"));
    assert!(world.steps()[0].contains("is outside"));
    world.settings.machine_pool = None;
    assert!(world.steps()[0].ends_with("set ARM_RESOURCE_GROUP and AKS_MACHINES_POOL_NAME"));
}

#[test]
fn an_operation_under_way_holds_back_writes_and_the_hash_but_costs_nothing_at_rest() {
    for (mut world, waits) in
        [(World::new(), true), (without_identities().stamped(), true), (World::new().stamped(), false)]
    {
        world.edit(&vm("a"), |vm| vm.busy = true);
        assert_eq!(world.steps(), NOTHING);
        assert_eq!(world.decide().agenda.wake_at == Some(at(10)), waits);
        world.second = 10;
        assert_eq!(world.steps() == ["read VM aks-a"], waits);
    }
}

#[test]
fn a_refused_write_waits_its_time_unless_the_goal_changes() {
    let mut world = without_identities();
    let Effect::Update { update, .. } = world.decide().effects.remove(0) else {
        panic!("an update comes first")
    };
    world.notes.refusal = Some(Refusal { update, failures: 3, until: at(4) });
    assert_eq!((world.steps().len(), world.decide().agenda.wake_at), (0, Some(at(4))));
    world.second = 4;
    assert_eq!(world.steps(), ["VM aks-a lacks identity logs", "stamp"]);
    (world.second, world.settings) = (0, settings(&[("NODE_IDENTITIES", &identity("other"))]));
    assert_eq!(world.steps(), ["VM aks-a lacks identity other", "stamp"]);
}

#[test]
fn a_change_that_shows_after_its_operation_failed_is_sent_again() {
    let mut world = World::new();
    world.edit(&vm("a"), |vm| vm.failed = true);
    assert_eq!(world.steps(), ["stamp"]);
    let Effect::Update { update, .. } = without_identities().decide().effects.remove(0) else {
        panic!("an update comes first")
    };
    world.notes.refusal = Some(Refusal { update, failures: 1, until: at(1) });
    assert_eq!(world.steps(), NOTHING);
    world.second = 1;
    assert_eq!(world.steps(), ["VM aks-a has not finished its last update", "stamp"]);
}

#[test]
fn beside_karpenter_refit_yields_to_any_sign_of_another_goal() {
    let mut world = without_identities();
    world.settings.options.mode = Mode::Beside;
    world.claim.view.update_hash = Some("1".into());
    assert_eq!(world.steps(), ["VM aks-a lacks identity logs", "stamp"]);
    world.disagreement = true;
    assert_eq!(world.steps(), NOTHING);

    (world.disagreement, world.notes.matched_hash) = (false, Some(world.subject().goal.hash));
    assert!(matches!(&world.steps()[..], [only] if only.contains("something replaced its hash")));
    world.settings.options.mode = Mode::Own;
    assert_eq!(world.steps().len(), 2);
}

#[test]
fn settings_disagree_when_there_are_hashes_and_none_matches() {
    let mut world = World::new();
    let (current, classes) = (world.subject().goal.hash, world.classes.clone());
    world.settings.options.recipe = Recipe::V1_6;
    let older = world.subject().goal.hash;
    world.settings.options.recipe = Recipe::Current;
    world.claim.view.machine_id = Some(format!("{POOL}/machines/m"));
    let machine = world.stamped().claim;

    let verdict = |mode, hashes: &[&str], machine: Option<&Cached<NodeClaim>>| {
        let mut settings = World::new().settings;
        settings.options.mode = mode;
        let vms = hashes.iter().map(|&hash| {
            let mut claim = claim(&format!("vm-{hash}"));
            claim.view.update_hash = Some(hash.into());
            claim
        });
        disagreement(&settings, &vms.chain([claim("new")]).chain(machine.cloned()).collect(), &classes)
    };
    assert_eq!(verdict(Mode::Beside, &[], None), None);
    assert_eq!(verdict(Mode::Beside, &["1", &current], None), None);
    assert_eq!(verdict(Mode::Beside, &[], Some(&machine)), None);
    assert_eq!(verdict(Mode::Own, &["1"], None), None);
    assert!(verdict(Mode::Beside, &["1"], Some(&machine)).unwrap().contains("the recipe or settings differ"));
    assert!(verdict(Mode::Beside, &[&older], None).unwrap().ends_with("--karpenter-hash=v1.6"));
}

#[test]
fn only_the_newest_claim_vouches_for_refits_settings() {
    let mut world = World::new().stamped();
    world.settings.options.mode = Mode::Beside;
    world.claim.view.created = at(10);
    let disagrees = |ours: &Cached<NodeClaim>, second| {
        let mut theirs = claim("b");
        (theirs.view.update_hash, theirs.view.created) = (Some("1".into()), at(second));
        disagreement(&world.settings, &[ours.clone(), theirs].into_iter().collect(), &world.classes).is_some()
    };
    assert_eq!([9, 10, 11].map(|second| disagrees(&world.claim, second)), [false, false, true]);

    // Karpenter no longer updates a claim that is going.
    let mut going = world.claim.clone();
    going.view.deleting = true;
    assert!(disagrees(&going, 9));
}

proptest! {
    #![proptest_config(odd::config(64))]

    /// Each round has a new goal, and Refit dies after some of its effects.
    #[test]
    fn however_often_it_dies_refit_ends_at_the_goal_and_removes_only_its_own(
        rounds in prop::collection::vec(
            (prop::collection::btree_map("[a-c]", "[12]", 0..3), prop::collection::btree_set("[x-z]", 0..3), 0..8usize),
            1..6,
        ),
    ) {
        let mut world = World::new();
        let everything: Vec<_> = world.audit.resources.keys().cloned().collect();
        for id in &everything {
            world.edit(id, |state| state.tags.insert("theirs", "kept"));
        }
        for (tags, identities, survived) in &rounds {
            let list: Vec<_> = identities.iter().map(|name| identity(name)).collect();
            world.settings = settings(&[("NODE_IDENTITIES", &list.join(","))]);
            world.settings.options.remove_identities = true;
            world.set_class_tags(&json!(tags));
            let effects = world.decide().effects;
            effects.iter().take(*survived).for_each(|effect| world.perform(effect));
        }
        world.settle();

        let mut goal = world.subject().goal;
        prop_assert_eq!(world.claim.update_hash.as_ref(), Some(&goal.hash));
        goal.identities.insert(identity("logs").parse().unwrap());
        prop_assert_eq!(&world.state(&vm("a")).identity.user_assigned, &goal.identities);
        let mut tags = goal.tags.unwrap().wanted;
        tags.insert("theirs", "kept");
        for id in &everything {
            prop_assert_eq!(&world.state(id).tags, &tags);
        }
    }
}
