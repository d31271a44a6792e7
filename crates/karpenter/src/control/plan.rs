//! Decides which image versions one class has. Karpenter's drift then replaces its nodes.

use std::time::Duration;

use jiff::Timestamp;
use refit_protocol::{printable, shortened};
use refit_runtime::{Cached, Edit, EventKind, Key, Table, Write};
use serde_json::json;

use super::Target;
use super::gallery::{Galleries, Releases};
use super::policy::{Policy, is_canary, is_opted_in};
use super::state::{Choice, Outlook, State, at_version, name_of};
use super::trial::{self, Verdict};
use crate::agenda::{Agenda, later};
use crate::class::conditions::{Conditions, IMAGES};
use crate::class::images::numbers;
use crate::class::window::Window;
use crate::kinds::annotation::{IMAGE_CANARY, IMAGE_STATE, IMAGE_VERSION};
use crate::kinds::{Image, Node, NodeClaim, NodeClass};

pub const LONGEST_RETRY: Duration = Duration::from_mins(1);

/// Half a year of AKS's releases, for a class that waits longer than its canary.
const PROVEN_KEPT: usize = 26;

pub struct Snapshot<'a> {
    pub class: &'a Cached<NodeClass>,
    pub classes: &'a Table<NodeClass>,
    pub claims: &'a Table<NodeClaim>,
    /// `None` while they are not known.
    pub nodes: Option<&'a Table<Node>>,
    pub galleries: &'a Galleries,
    /// How long a reading of a gallery is trusted.
    pub max_age: Duration,
    pub hold: Hold,
    pub users_window: &'a Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Karpenter would undo any choice.
    Open,
    /// Karpenter moves no class, so Refit also moves those that have not opted in.
    Closed,
    /// Refit's own class controller leaves the versions of opted-in classes alone.
    Needless,
}

pub fn plan(snapshot: &Snapshot<'_>, now: Timestamp) -> (Option<Write<Target>>, Agenda<String>) {
    let mut agenda = Agenda::new(now, LONGEST_RETRY);
    let class = snapshot.class;
    let stored = class.image_annotations.get(IMAGE_STATE).map(String::as_str);
    let mut edit = Edit::of(&class.id);
    let Some(mut planner) = Planner::new(snapshot, &mut agenda) else { return (None, agenda) };
    let images = if is_opted_in(class, snapshot.classes) {
        let state = planner.steer();
        // A new class is recorded only with its first choice, since after that it is no longer new.
        if stored.is_none() && planner.agenda.pending {
            return (None, agenda);
        }
        edit.annotate(IMAGE_STATE, stored, Some(&json!(state).to_string()), "record its images");
        (snapshot.hold != Hold::Open).then(|| state.current.applied_to(planner.images))
    } else {
        edit.annotate(IMAGE_STATE, stored, None, "stop choosing its images");
        if snapshot.hold == Hold::Closed { planner.follow() } else { None }
    };
    let Planner { images: present, news, .. } = planner;
    let changed = images.filter(|images| images != present).map(|images| {
        let change = printable(&format!("give it the image {}", Choice::of(&images).version));
        edit.patch_status(json!({"images": images}), &change);
        EventKind::Normal("ImageChanged".into())
    });
    let mut write = edit.into_write(Target::Class);
    if let Some(note) = write.as_mut().and_then(|it| it.note.as_mut()) {
        note.event = changed;
        if let Some((kind, text)) = news {
            note.text = printable(&format!("{}: {text}", note.text));
            (note.event, note.event_text) = (Some(kind), Some(printable(&text)));
        }
    }
    (write, agenda)
}

/// Of a class that has not opted in. `None` while its gallery has not been read.
pub fn outlook(snapshot: &Snapshot<'_>, agenda: &mut Agenda<String>) -> Option<Outlook> {
    let mut planner = Planner::new(snapshot, agenda)?;
    let first = &planner.images[0];
    let Some(next) = planner.releases(first)?.latest.clone().filter(|it| it != first.version()) else {
        return Some(without_next("when AKS publishes one"));
    };
    let when = match snapshot.users_window {
        Window::Between(start, _) if *start > agenda.now => format!("at {}", minute(*start)),
        window if !window.is_open(agenda.now) => "in the next maintenance window".to_owned(),
        _ if snapshot.hold == Hold::Open => "when Karpenter next reads the gallery, within 3 days".to_owned(),
        _ => "now".to_owned(),
    };
    Some(Outlook { next: Some(next), when, note: String::new() })
}

struct Planner<'a, 'b> {
    snapshot: &'a Snapshot<'a>,
    /// Never empty.
    images: &'a [Image],
    agenda: &'b mut Agenda<String>,
    news: Option<(EventKind, String)>,
}

impl<'a, 'b> Planner<'a, 'b> {
    /// `None` until Karpenter has found the images for the class's spec and Kubernetes version.
    fn new(snapshot: &'a Snapshot<'a>, agenda: &'b mut Agenda<String>) -> Option<Self> {
        let class = snapshot.class;
        let images = class.status.images.as_deref().filter(|images| !images.is_empty())?;
        let is_settled = Conditions::of(class, agenda.now).verdict(IMAGES) == Some(true) && !class.deleting;
        is_settled.then_some(Self { snapshot, images, agenda, news: None })
    }

    /// What Karpenter would do if its window were not held.
    fn follow(&mut self) -> Option<Vec<Image>> {
        match self.snapshot.users_window {
            Window::Between(start, _) if self.agenda.now <= *start => {
                self.agenda.wake_by(later(*start, Duration::from_millis(1)));
            }
            Window::Unknown(problem) => {
                let text = format!("the maintenance window counts as closed: {problem}");
                self.agenda.problem("MaintenanceWindowInvalid", text);
            }
            _ => {}
        }
        if !self.snapshot.users_window.is_open(self.agenda.now) {
            return None;
        }
        self.each_image(|releases| releases.latest.as_deref())
    }

    fn steer(&mut self) -> State {
        let Snapshot { class, classes, .. } = *self.snapshot;
        let policy = Policy::of(class, classes);
        let (mut state, is_unused) = self.resume();
        let policy = match policy {
            Ok(policy) => policy,
            Err(problem) => return State { outlook: self.stuck("ImagePolicyInvalid", problem), ..state },
        };
        let (verdict, note) = (self.judge(&mut state, &policy), state.outlook.note.clone());
        let outlook = match &policy.pin {
            Some(pin) => self.pin(&mut state, pin),
            None => self.advance(&mut state, &policy, verdict.as_ref(), is_unused),
        };
        self.catch_up(&mut state.current, &policy);
        state.lapsed_pin.take_if(|lapsed| policy.pin.as_ref() != Some(lapsed));
        // What is not known has not changed.
        state.outlook = outlook.unwrap_or(state.outlook);
        state.outlook.note = match self.judge(&mut state, &policy) {
            // Nothing hangs on this soak.
            Some(Verdict::Soaking(_)) if state.previous.is_none() && !is_canary(class, classes) => {
                String::new()
            }
            Some(verdict) => describe(&verdict, &state),
            None => note,
        };
        state
    }

    /// The stored state, unless Karpenter has had to choose anew. Also whether the class is new and has no claims.
    fn resume(&mut self) -> (State, bool) {
        let class = self.snapshot.class;
        let kubernetes = class.status.kubernetes_version.clone().unwrap_or_default();
        let fresh = State { kubernetes, current: Choice::of(self.images), ..State::default() };
        match State::of(class) {
            None => (fresh, self.snapshot.claims.group(class.name()).next().is_none()),
            Some(old) if old.kubernetes != fresh.kubernetes => {
                let text =
                    format!("Kubernetes {} brings the image {}", fresh.kubernetes, fresh.current.version);
                self.news = Some((EventKind::Normal("ImageChanged".into()), text));
                let pin = class.image_annotations.get(IMAGE_VERSION).map(|pin| pin.trim().to_owned());
                (State { lapsed_pin: pin.filter(|pin| *pin != fresh.current.version), ..fresh }, false)
            }
            Some(old) if !old.current.covers(&self.images[0]) => {
                (State { lapsed_pin: old.lapsed_pin, ..fresh }, false)
            }
            Some(old) => (old, false),
        }
    }

    /// Ends the trial of the present version if its nodes say how. `None` while they are not known.
    fn judge(&mut self, state: &mut State, policy: &Policy) -> Option<Verdict> {
        if !state.is_on_trial() {
            return Some(Verdict::Proven);
        }
        let claims = self.snapshot.claims.group(self.snapshot.class.name());
        let claims = claims.filter(|claim| !claim.deleting && state.current.includes(&claim.image_id));
        let verdict = trial::judge(claims, self.snapshot.nodes?, policy, self.agenda.now);
        let version = state.current.version.clone();
        match &verdict {
            Verdict::Joining(_, Some(time)) | Verdict::Soaking(time) => self.agenda.wake_by(*time),
            Verdict::Proven => {
                let text = format!("nodes of the image {version} have been Ready through the soak");
                self.news = Some((EventKind::Normal("ImageProven".into()), text));
                state.previous = None;
                state.proven.insert(0, version);
                state.proven.truncate(PROVEN_KEPT);
            }
            Verdict::Failed(claim)
                if policy.pin.is_none()
                    && let Some(previous) = state.previous.take() =>
            {
                let text = format!(
                    "the node of NodeClaim {claim} did not become Ready on the image {version}, so the class goes back to {}",
                    previous.version
                );
                self.news = Some((EventKind::Warning("ImageRolledBack".into()), text));
                (state.current, state.rejected) = (previous, Some(version));
                return self.judge(state, policy);
            }
            _ => {}
        }
        Some(verdict)
    }

    fn pin(&mut self, state: &mut State, pin: &str) -> Option<Outlook> {
        if state.lapsed_pin.as_deref() == Some(pin) {
            let version = &state.current.version;
            let text = format!(
                "the pin {pin} lapsed with the upgrade to Kubernetes {}; pin {version}",
                state.kubernetes
            );
            return Some(self.stuck("ImagePinLapsed", text));
        }
        if !self.releases(&self.images[0])?.has(pin) {
            let text =
                format!("the gallery has no {} {pin}; change {IMAGE_VERSION}", name_of(&self.images[0]));
            return Some(self.stuck("ImageNotFound", text));
        }
        if state.current.version != pin {
            state.current = Choice::of(&self.each_image(|releases| releases.up_to(pin))?);
            state.previous = None;
            // Whoever takes a canary back no longer vouches for what it had.
            state.proven.retain(|proven| numbers(proven) <= numbers(pin));
            state.rejected.take_if(|rejected| numbers(rejected) <= numbers(pin));
        }
        Some(without_next("never, while it is pinned"))
    }

    /// A class with no claims yet has nothing to disturb, and Karpenter has given it the latest. So it may go down.
    fn advance(
        &mut self,
        state: &mut State,
        policy: &Policy,
        verdict: Option<&Verdict>,
        is_unused: bool,
    ) -> Option<Outlook> {
        let now = self.agenda.now;
        let named =
            policy.canary.as_ref().map(|name| (name, self.snapshot.classes.get(&Key::unscoped(name))));
        let canary = match named {
            None => None,
            Some((_, Some(canary))) => Some(State::of(canary).unwrap_or_default()),
            Some((name, None)) => {
                let text = format!("there is no AKSNodeClass {name}; change {IMAGE_CANARY}");
                return Some(self.stuck("ImagePolicyInvalid", text));
            }
        };
        // Only the version itself is vouched for: a lower one may be one that the canary skipped or rejected.
        let is_proven =
            |version: &str| canary.as_ref().is_none_or(|it| it.proven.iter().any(|proven| proven == version));
        let floor = numbers(&state.current.version).max(state.rejected.as_deref().and_then(numbers));
        let dated = self.releases(&self.images[0])?.all.iter();
        let dated: Vec<_> = dated
            .filter_map(|it| Some((it.version.as_str(), later(it.published?, policy.min_age))))
            .collect();
        let newer: Vec<_> = dated.iter().copied().filter(|(version, _)| numbers(version) > floor).collect();

        let due = |(version, of_age): (&'a str, Timestamp)| (policy.opening(of_age.max(now)), version);
        let soonest = if is_unused {
            dated.iter().find(|it| is_proven(it.0) && it.1 <= now).map(|it| (now, it.0))
        } else {
            newer.iter().copied().filter(|it| is_proven(it.0)).map(due).min_by_key(|(time, _)| *time)
        };
        let coming =
            |next: &str, when: String| Outlook { next: Some(next.to_owned()), when, note: String::new() };
        let Some((time, version)) = soonest.filter(|(_, version)| *version != state.current.version) else {
            let rejected = canary.as_ref().and_then(|it| numbers(it.rejected.as_deref()?));
            return Some(
                match newer.iter().find(|it| numbers(it.0) > rejected).zip(policy.canary.as_ref()) {
                    Some(((next, _), canary)) => coming(next, format!("once it has soaked in {canary}")),
                    None => without_next("when AKS publishes one"),
                },
            );
        };
        if time > now {
            self.agenda.wake_by(time);
            return Some(coming(version, format!("at {}", minute(time))));
        }
        // Without a version to go back to there is no trial to finish, and the next may be the cure.
        if state.previous.is_some() && *verdict? != Verdict::NoNodes {
            return Some(coming(version, format!("after the soak of {}", state.current.version)));
        }
        let chosen = Choice::of(&self.each_image(|releases| releases.up_to(version))?);
        let old = std::mem::replace(&mut state.current, chosen);
        if !is_unused {
            state.previous.get_or_insert(old);
        }
        self.advance(state, policy, Some(&Verdict::NoNodes), false)
    }

    /// A version may reach the galleries of other architectures later than the first.
    fn catch_up(&mut self, current: &mut Choice, policy: &Policy) {
        let (version, opening) = (current.version.clone(), policy.opening(self.agenda.now));
        for image in self.images {
            let Some(own) = current.images.get_mut(name_of(image)) else { continue };
            if numbers(own) >= numbers(&version) || !self.releases(image).is_some_and(|it| it.has(&version)) {
                continue;
            }
            if policy.pin.is_some() || opening <= self.agenda.now {
                own.clone_from(&version);
            } else {
                self.agenda.wake_by(opening);
            }
        }
    }

    fn stuck(&mut self, reason: &'static str, problem: String) -> Outlook {
        let when = format!("held: {}", printable(&shortened(&problem, 500)));
        self.agenda.problem(reason, problem);
        without_next(&when)
    }

    /// `None` unless every definition's gallery is known.
    fn each_image(&mut self, choose: impl Fn(&'a Releases) -> Option<&'a str>) -> Option<Vec<Image>> {
        let chosen = self.images.iter().map(|image| {
            let version = choose(self.releases(image)?);
            Some(version.map_or_else(|| image.clone(), |version| at_version(image, version)))
        });
        chosen.collect::<Vec<_>>().into_iter().collect()
    }

    fn releases(&mut self, image: &Image) -> Option<&'a Releases> {
        let Snapshot { galleries, max_age, .. } = *self.snapshot;
        let found =
            self.agenda.consult(image.definition().to_owned(), galleries.get(image.definition()), max_age);
        found
            .map_err(|miss| {
                self.agenda.missed(&format!("the versions of the image {}", name_of(image)), miss)
            })
            .ok()
    }
}

fn describe(verdict: &Verdict, state: &State) -> String {
    let rejected = state.rejected.as_ref().filter(|it| numbers(it) > numbers(&state.current.version));
    match (verdict, rejected) {
        (_, Some(rejected)) => format!("went back from {rejected}, whose nodes did not become Ready"),
        (Verdict::NoNodes, _) => "no node has it yet".to_owned(),
        (Verdict::Joining(claim, _), _) => format!("waiting for the node of {claim} to be Ready"),
        (Verdict::Soaking(end), _) => format!("soaking until {}", minute(*end)),
        (Verdict::Failed(claim), _) => format!("the node of {claim} has not become Ready"),
        (Verdict::Proven, _) => String::new(),
    }
}

fn without_next(when: &str) -> Outlook {
    Outlook { when: when.to_owned(), ..Outlook::default() }
}

fn minute(time: Timestamp) -> String {
    time.strftime("%a %Y-%m-%d %H:%M UTC").to_string()
}
