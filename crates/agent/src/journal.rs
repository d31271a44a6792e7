//! The host's record of its latest update. It has the last word on what happened.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Outcome, Report, Request, Step, Version};
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::staged::Extras;
use crate::state::State;
use crate::work::Work;

/// Raised when an older agent would misread the file.
const VERSION: u32 = 3;

/// Later versions only added to this one.
const OLDEST_READ_VERSION: u32 = 2;

/// While `work` is set the journal is open, and once the host unit has begun that work only it
/// writes the journal. Otherwise whoever holds [`State::lock`] may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    version: u32,
    pub id: String,
    /// The SHA-256 of each binary that this update has staged and verified.
    pub staged: BTreeMap<Binary, String>,
    #[serde(default)]
    pub extras: Extras,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_updates: Option<crate::os_updates::Staged>,
    /// The later releases of its route, for which the host has been checked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreseen: Vec<Version>,
    pub answers: BTreeMap<Step, Report>,
    pub work: Option<Work>,
}

/// What a request has to do, given the journal.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// It was answered before.
    Repeat(Report),
    /// The host unit is working on it.
    Join,
    /// The host unit is working on something else.
    Queue {
        behind: String,
    },
    Stage,
    Open,
    NotStaged,
}

impl Journal {
    pub fn new(id: &str) -> Self {
        Self {
            version: VERSION,
            id: id.to_owned(),
            staged: BTreeMap::new(),
            extras: Extras::default(),
            os_updates: None,
            foreseen: Vec::new(),
            answers: BTreeMap::new(),
            work: None,
        }
    }

    /// An empty journal if the host has none yet.
    pub fn load(state: &State) -> Result<Self> {
        let path = state.journal();
        let Some(text) = files::read_if_present(&path)? else { return Ok(Self::new("")) };
        Self::decode(&text).with_context(|| format!("cannot use the journal {}", path.display()))
    }

    pub fn save(&self, state: &State) -> Result<()> {
        files::write(&state.journal(), &serde_json::to_vec_pretty(self)?, 0o600)
    }

    pub fn turn_of(&self, request: &Request) -> Turn {
        let is_ours = self.id == request.id;
        if let Some(report) = self.answers.get(&request.step).filter(|_| is_ours) {
            return Turn::Repeat(report.clone());
        }
        match &self.work {
            Some(work) if is_ours && work.request.step == request.step => Turn::Join,
            Some(work) => Turn::Queue { behind: format!("{} of {}", work.request.step, work.request.target) },
            None if request.step == Step::Stage => Turn::Stage,
            // The backup says whether it is this update's. The journal may be a later one's by now.
            None if request.step == Step::Restore => Turn::Open,
            None if is_ours && request.step == Step::UpdateOs => {
                if self.os_updates.is_some() {
                    Turn::Open
                } else {
                    Turn::NotStaged
                }
            }
            None if is_ours && !self.staged.is_empty() => Turn::Open,
            None => Turn::NotStaged,
        }
    }

    /// The request without the later releases that the stage before has checked the host for.
    pub fn without_foreseen(&self, request: &Request) -> Request {
        let is_done = |step| self.answers.get(&step).is_some_and(|report| report.outcome == Outcome::Done);
        let follows = self.foreseen.first() == Some(&request.target)
            && (is_done(Step::ControlPlane) || is_done(Step::Apply));
        let mut request = request.clone();
        request.later.retain(|release| !(follows && self.foreseen.contains(release)));
        request
    }

    pub fn open(&mut self, request: &Request) {
        if self.id != request.id {
            // What a later update has staged was checked against a host that is about to change.
            *self = Self::new(&request.id);
        }
        self.work = Some(Work::new(request, self.extras.due.clone()));
    }

    pub fn close(&mut self, step: Step, report: &Report) {
        self.work = None;
        self.answers.insert(step, report.clone());
        if step == Step::Restore && report.outcome == Outcome::Done {
            self.answers.insert(Step::Apply, Report::new(Outcome::Restored, "this update was rolled back"));
        }
    }

    /// The open step, if the host unit has yet to begin it.
    pub fn unstarted_step(&self) -> Option<Step> {
        self.work.as_ref().filter(|work| work.starts == 0).map(|work| work.request.step)
    }

    fn decode(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        const DAMAGED: &str = "it is damaged; check the node by hand, then remove the file";
        let Header { version } = serde_json::from_str(text).context(DAMAGED)?;
        ensure!(
            (OLDEST_READ_VERSION..=VERSION).contains(&version),
            "it has version {version} and this agent reads version {VERSION}; use the release that wrote it"
        );
        Ok(Self { version: VERSION, ..serde_json::from_str(text).context(DAMAGED)? })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// In the middle of a swap.
    const STORED: &str = r#"{"version": 2, "id": "a", "staged": {"kubelet": "00"},
        "answers": {"stage": {"outcome": "done", "message": "staged"}},
        "work": {"phase": "swap", "starts": 1, "manifestsChangedAt": null,
            "request": {"id": "a", "step": "apply", "node": "w1", "role": "worker", "from": "v1.33.4",
                "target": "v1.34.3", "source": "file:///new", "kubeletTimeoutSeconds": 120}}}"#;

    pub fn request(id: &str, step: Step) -> Request {
        Request { id: id.into(), step, ..Journal::decode(STORED).unwrap().work.unwrap().request }
    }

    #[test]
    fn open_work_is_joined_by_its_own_request_and_awaited_by_others() {
        let journal = Journal::decode(STORED).unwrap();
        assert_eq!(journal.turn_of(&request("a", Step::Apply)), Turn::Join);
        for other in [request("b", Step::Stage), request("b", Step::Apply), request("a", Step::ControlPlane)]
        {
            assert_eq!(journal.turn_of(&other), Turn::Queue { behind: "apply of v1.34.3".into() });
        }
    }

    #[test]
    fn only_the_stage_that_follows_is_spared_the_look_ahead() {
        let [next, later, new] = [33, 34, 35].map(|minor| Version::new(1, minor, 0));
        let request = Request {
            target: next.clone(),
            later: vec![later.clone(), new.clone()],
            ..request("b", Step::Stage)
        };
        let mut journal = Journal::new("a");
        journal.foreseen = vec![next, later];
        assert_eq!(journal.without_foreseen(&request), request);
        journal.close(Step::ControlPlane, &Report::new(Outcome::Done, ""));
        assert_eq!(journal.without_foreseen(&request).later, [new]);
    }

    #[test]
    fn an_answer_is_repeated_only_to_its_own_update() {
        let journal = Journal { work: None, ..Journal::decode(STORED).unwrap() };
        let staged = Report::new(Outcome::Done, "staged");
        assert_eq!(journal.turn_of(&request("a", Step::Stage)), Turn::Repeat(staged));
        assert_eq!(journal.turn_of(&request("b", Step::Stage)), Turn::Stage);
    }

    #[test]
    fn work_needs_binaries_that_the_same_update_staged() {
        let journal = Journal { work: None, ..Journal::decode(STORED).unwrap() };
        assert_eq!(journal.turn_of(&request("a", Step::Apply)), Turn::Open);
        assert_eq!(journal.turn_of(&request("b", Step::Apply)), Turn::NotStaged);
        assert_eq!(Journal::new("a").turn_of(&request("a", Step::Apply)), Turn::NotStaged);
    }

    #[test]
    fn only_work_that_never_began_can_be_withdrawn() {
        let begun = Journal::decode(STORED).unwrap();
        assert_eq!(begun.unstarted_step(), None);
        let opened = Journal {
            work: Some(Work::new(&request("a", Step::Apply), refit_protocol::Due::default())),
            ..begun
        };
        assert_eq!(opened.unstarted_step(), Some(Step::Apply));
    }

    #[test]
    fn a_rollback_outlives_a_later_updates_staging_and_voids_it() {
        let mut journal = Journal { work: None, ..Journal::decode(STORED).unwrap() };
        let (rollback, done) = (request("earlier", Step::Restore), Report::new(Outcome::Done, "back"));
        assert_eq!(journal.turn_of(&rollback), Turn::Open);
        journal.open(&rollback);
        assert_eq!(journal.turn_of(&rollback), Turn::Join);
        journal.close(Step::Restore, &done);
        assert_eq!(journal.turn_of(&rollback), Turn::Repeat(done));
        assert_eq!(journal.turn_of(&request("a", Step::Apply)), Turn::NotStaged);
        assert_eq!(journal.turn_of(&request("next", Step::Stage)), Turn::Stage);
        let repeated = journal.turn_of(&request("earlier", Step::Apply));
        assert!(matches!(repeated, Turn::Repeat(Report { outcome: Outcome::Restored, .. })));
    }

    #[test]
    fn survives_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let state = State { root: folder.path().into() };
        let journal = Journal::decode(STORED).unwrap();
        journal.save(&state).unwrap();
        assert_eq!(Journal::load(&state).unwrap(), journal);
    }

    #[test]
    fn a_journal_that_cannot_be_understood_is_not_taken_for_an_empty_one() {
        assert!(Journal::decode(r#"{"version": 4}"#).unwrap_err().to_string().contains("has version 4"));
        assert!(Journal::decode(&STORED[..40]).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn no_journal_causes_a_panic_and_what_opens_can_be_stored_again() {
        crate::fuzz::survives(&[STORED], |text| {
            if let Ok(journal) = Journal::decode(text) {
                assert_eq!(Journal::decode(&serde_json::to_string(&journal).unwrap()).unwrap(), journal);
            }
        });
    }
}
