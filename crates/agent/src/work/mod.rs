//! The host unit: carries the journal's open step to its end.

mod at_once;
mod backup;
mod census;
mod closing;
mod etcd;
mod health;
mod job;
mod kube_vip;
mod own_api_server;
mod phase;
pub mod rollback;
mod settling;
mod swap;
mod watch;

use std::time::SystemTime;

use anyhow::Result;
use refit_protocol::{Binary, Due, Outcome, PROGRESS_ANNOTATION, Report, Step};

use at_once::WaitingRoom;
pub use backup::Backup;
pub use etcd::is_snapshot;
use job::Job;
use phase::Next;
pub use phase::Work;

use crate::failure::Failure;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::host::{files, manifests, systemd};
use crate::journal::Journal;
use crate::state::State;
use crate::{excerpt, log, unit};

/// An error here means that the journal could not be kept; systemd then starts the unit again.
pub fn run(state: &State) -> Result<()> {
    // Held until the journal shows this start, so that no pod withdraws work that has begun.
    let mut lock = Some(state.lock()?);
    let mut journal = Journal::load(state)?;
    let Some(mut work) = journal.work.clone() else {
        return closing::tidy(state, &journal).and_then(|()| unit::disable());
    };

    work.starts = work.starts.saturating_add(1);
    let mut room = WaitingRoom::default();
    let mut report = loop {
        if work.goes_back() {
            make_room(state);
        }
        journal.work = Some(work.clone());
        let saved = journal.save(state);
        drop(lock.take());
        tell_progress(state, &work);
        let job = Job {
            state,
            work: &work,
            request: &work.request,
            staged: &journal.staged,
            extras: &journal.extras,
            os_updates: journal.os_updates.as_ref(),
        };
        let result = match saved {
            // A full disk may be the very reason for a restore, and must not prevent it.
            Err(error) if !work.goes_back() => Err(error.into()),
            _ if work.was_interrupted_too_often() => {
                Err(Failure::new("the node or the agent kept restarting"))
            }
            _ => job.perform(&mut room),
        };
        let next = match result {
            Ok(remarks) => {
                work.remember(remarks);
                work.after_success()
            }
            Err(failure) => {
                // The report may have to shorten it.
                log(&failure.cause);
                let host_changed = match (work.request.step, &journal.os_updates) {
                    (Step::UpdateOs, Some(updates)) => updates.has_begun(),
                    _ => host_changed(state, &work),
                };
                work.after_failure(failure, host_changed)
            }
        };
        match next {
            Next::Run(phase) => work.phase = phase,
            Next::Close(report) => break Report { snapshot: work.snapshot.take(), ..report },
        }
    };
    if work.request.step == Step::UpdateOs {
        // A reboot too many does less harm than an update that never takes effect.
        report.due =
            Some(Due { reboot: crate::reboot::is_required().unwrap_or(true), ..Due::default() }.into());
    }
    let _lock = state.lock()?;
    closing::close(state, journal, work.request.step, &report)?;
    unit::disable()
}

/// Closes work that the unit never began. Left open, it could begin at a later boot, on a node
/// that is no longer drained. The caller holds the lock.
pub fn withdraw(state: &State, journal: Journal, step: Step, since: SystemTime) -> Result<()> {
    let cause = format!("systemd did not start {0}; see `journalctl -u {0}` on the node", unit::NAME);
    let evidence = excerpt::last_lines(&systemd::log_since(unit::NAME, since).unwrap_or_default());
    closing::close(state, journal, step, &Failure::new(cause).with_log(evidence).report(Outcome::Untouched))?;
    unit::disable()?;
    // Only to end systemd's retries: with the journal closed, the unit has nothing to do.
    systemd::stop(unit::NAME).ok();
    Ok(())
}

/// Only for people to read, so a failure counts for nothing.
fn tell_progress(state: &State, work: &Work) {
    if let (Step::ControlPlane, Some(pod), Some(progress)) =
        (work.request.step, &work.request.pod, work.progress())
    {
        let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
        kubectl.annotate_pod(pod, PROGRESS_ANNOTATION, progress, &state.scratch()).ok();
    }
}

fn host_changed(state: &State, work: &Work) -> bool {
    let files_are_as_saved = Backup::load(&state.backup()).is_some_and(|backup| backup.matches_host());
    !files_are_as_saved || manifests::changed_at() != work.manifests_changed_at
}

/// Nothing staged is installed from here on, and a full disk may be the very reason for going back.
fn make_room(state: &State) {
    // kubectl stays, to judge the old kubelet.
    let kept = state.staged(Binary::Kubectl);
    for entry in state.staging().read_dir().into_iter().flatten().flatten().filter(|it| it.path() != kept) {
        files::remove(&entry.path()).ok();
    }
}
