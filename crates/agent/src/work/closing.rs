//! Ends a step: its answer goes into the journal, and what it no longer needs goes from the disk.

use anyhow::Result;
use refit_protocol::{Outcome, Report, Scope, Step};

use super::Work;
use super::backup::Backup;
use crate::host::files;
use crate::journal::Journal;
use crate::log;
use crate::staged::Extras;
use crate::state::State;

/// The caller holds the lock.
pub fn close(state: &State, mut journal: Journal, step: Step, report: &Report) -> Result<()> {
    log(format_args!("{:?}: {}", report.outcome, report.message));
    let awaits_apply = |work: &Work| step == Step::ControlPlane && work.request.scope == Scope::BeforeKubelet;
    if report.outcome != Outcome::Done || !journal.work.as_ref().is_some_and(awaits_apply) {
        journal.staged.clear();
        journal.extras = Extras::default();
    }
    if report.outcome != Outcome::Done || step == Step::UpdateOs {
        journal.os_updates = None;
    }
    journal.close(step, report);
    // If the disk is full, the staged binaries make room.
    journal.save(state).or_else(|_| files::remove(&state.staging()).and_then(|()| journal.save(state)))?;
    tidy(state, &journal)
}

/// Goes by the closed journal alone, so that a unit that was stopped just after closing it can finish.
/// The caller holds the lock.
pub fn tidy(state: &State, journal: &Journal) -> Result<()> {
    if journal.os_updates.is_none() {
        files::remove(&state.os_updates())?;
    }
    let mut latest_first = [Step::Restore, Step::Apply, Step::ControlPlane].into_iter();
    let latest = latest_first.find_map(|step| journal.answers.get(&step));
    let Some(report) = latest.filter(|_| journal.staged.is_empty()) else { return Ok(()) };
    files::remove(&state.staging())?;
    files::remove(&state.restart())?;
    match (report.outcome, Backup::load(&state.backup())) {
        (Outcome::Done | Outcome::Restored, Some(backup)) => backup.settle(),
        // An untouched host may still be as an earlier attempt left it.
        (Outcome::Untouched, Some(backup)) if backup.matches_host() => backup.settle(),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::{Binary, Request};

    use super::*;
    use crate::journal::tests::request;
    use crate::work::backup::Contents;

    /// Whether the staged files are left, and whether the backup is settled.
    fn tidied(scope: Scope, answers: &[(Step, Outcome)]) -> (bool, bool) {
        let folder = tempfile::tempdir().unwrap();
        let state = State { root: folder.path().into() };
        files::create_private_folder(&state.staging()).unwrap();
        let nothing = Contents { kubernetes: vec![], checkpoints: vec![], others: vec![] };
        Backup::ensure(&state.backup(), &request("a", Step::Apply), &nothing).unwrap();
        let mut journal = Journal::new("a");
        journal.staged.insert(Binary::Kubelet, String::new());
        let (&(step, outcome), earlier) = answers.split_last().unwrap();
        for &(step, outcome) in earlier {
            journal.close(step, &Report::new(outcome, ""));
        }
        journal.open(&Request { scope, ..request("a", step) });
        close(&state, journal, step, &Report::new(outcome, "")).unwrap();
        let index = std::fs::read_to_string(state.backup().join("index.json")).unwrap();
        (state.staging().exists(), index.contains(r#""settled": true"#))
    }

    #[test]
    fn a_closed_journal_says_what_is_left_to_tidy() {
        use Outcome::{Broken, Done, Restored};
        let before = Scope::BeforeKubelet;
        assert_eq!(tidied(before, &[(Step::ControlPlane, Done)]), (true, false));
        assert_eq!(tidied(before, &[(Step::ControlPlane, Done), (Step::Apply, Done)]), (false, true));
        assert_eq!(tidied(before, &[(Step::Apply, Restored)]), (false, true));
        assert_eq!(tidied(before, &[(Step::Apply, Done), (Step::Restore, Broken)]), (false, false));
        for scope in [Scope::WithKubelet, Scope::KubeletStays, Scope::Etcd] {
            assert_eq!(tidied(scope, &[(Step::ControlPlane, Done)]), (false, true));
        }
    }
}
