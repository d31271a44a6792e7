//! Decides one class's finalizer, hash and status.

use jiff::Timestamp;
use refit_runtime::{Cached, Edit, Table};
use serde_json::json;

use super::difference::differences;
use super::effect::{Effect, Target, summary};
use super::facts::Question;
use super::hash;
use super::status::{LONGEST_RETRY, Surroundings, status};
use crate::Mode;
use crate::agenda::{Agenda, Finding, later};
use crate::kinds::{FINALIZER, NodeClaim, NodeClass, annotation};
use crate::reporter::REMINDER;

const NAMED_CLAIMS: usize = 5;

pub struct Snapshot<'a> {
    pub mode: Mode,
    pub class: &'a Cached<NodeClass>,
    pub claims: &'a Table<NodeClaim>,
    pub around: Surroundings<'a>,
}

pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> (Vec<Effect>, Agenda<Question>) {
    let mut agenda = Agenda::new(now, LONGEST_RETRY);
    let effects = match snapshot.mode {
        Mode::Own => own(snapshot, &mut agenda),
        Mode::Beside => {
            let wanted = status(snapshot.class, snapshot.around, &mut agenda);
            for difference in wanted.iter().flat_map(|wanted| differences(snapshot.class, wanted)) {
                agenda.problem("StatusDiffers", difference);
            }
            Vec::new()
        }
    };
    (effects, agenda)
}

fn own(&Snapshot { class, claims, around, .. }: &Snapshot<'_>, agenda: &mut Agenda<Question>) -> Vec<Effect> {
    if class.deleting && !class.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        return Vec::new();
    }
    let mut edit = Edit::of(&class.id);
    if class.deleting && !is_in_use(class, claims, agenda) {
        edit.hold_finalizer(&class.view, FINALIZER, false);
        return edit.into_write(Target::Class).into_iter().collect();
    }
    let Some(wanted) = status(class, around, agenda) else { return Vec::new() };

    edit.hold_finalizer(&class.view, FINALIZER, true);
    // The class moves to a new hash version last, since its old one is what says that claims remain.
    let is_current = class.stamped_hash_version.as_deref() == Some(hash::VERSION);
    let restamps = if is_current { Vec::new() } else { restamps(class, claims) };
    if restamps.is_empty() && !(is_current && class.stamped_hash.as_ref() == Some(&class.spec_hash)) {
        stamp(&mut edit, Some(&class.spec_hash));
    }
    if wanted != class.status {
        edit.patch_status(json!(wanted), &summary(&wanted));
    }
    edit.into_write(Target::Class).into_iter().chain(restamps).collect()
}

/// A claim that cannot be read might name this class.
fn is_in_use(class: &Cached<NodeClass>, claims: &Table<NodeClaim>, agenda: &mut Agenda<Question>) -> bool {
    let unreadable = claims.unreadable().keys().map(|key| key.name.as_str());
    let users: Vec<_> = claims.group(class.name()).map(Cached::name).chain(unreadable).collect();
    if users.is_empty() {
        return false;
    }
    let (named, others) = users.split_at(users.len().min(NAMED_CLAIMS));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let text = format!("the class stays until its NodeClaims are gone: {}{more}", named.join(", "));
    agenda.findings.push(Finding { reason: "WaitingOnNodeClaimTermination", text, is_problem: false });
    agenda.wake_by(later(agenda.now, REMINDER));
    true
}

/// A claim that has drifted keeps its old hash, and so stays drifted.
fn restamps(class: &Cached<NodeClass>, claims: &Table<NodeClaim>) -> Vec<Effect> {
    let behind =
        claims.group(class.name()).filter(|claim| claim.class_hash_version.as_deref() != Some(hash::VERSION));
    let restamp = |claim: &Cached<NodeClaim>| {
        let mut edit = Edit::of(&claim.id);
        stamp(&mut edit, (!claim.drift_judged).then_some(&class.spec_hash));
        edit.into_write(Target::Claim)
    };
    behind.filter_map(restamp).collect()
}

fn stamp(edit: &mut Edit, hash: Option<&str>) {
    let mut annotate = |key, value| {
        edit.set(&["metadata", "annotations", key], value, &format!("set {key}={value}"));
    };
    annotate(annotation::CLASS_HASH_VERSION, hash::VERSION);
    if let Some(hash) = hash {
        annotate(annotation::CLASS_HASH, hash);
    }
}
