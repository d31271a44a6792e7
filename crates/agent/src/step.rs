//! Answers one request from its pod, which may be killed at any moment and started again.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use refit_protocol::{Outcome, Report, Request, Step};

use crate::failure::Failure;
use crate::journal::{Journal, Turn};
use crate::stage::{self, Folder};
use crate::state::State;
use crate::work::{self, rollback};
use crate::{log, unit};

const POLL: Duration = Duration::from_millis(250);
const UNIT_CHECK: Duration = Duration::from_secs(5);
const LONGEST_UNIT_START: Duration = Duration::from_mins(1);
const LONGEST_QUEUE: Duration = Duration::from_mins(10);

pub fn answer(state: &State, request: &Request, image: Option<&Folder>) -> Report {
    match request.step {
        Step::Resolve => stage::resolve(state, request),
        Step::Check => stage::check_only(state, request, image),
        Step::Clean => crate::clean::answer(state, request),
        Step::Reboot => crate::reboot::answer(state, request),
        Step::Stage | Step::ControlPlane | Step::Apply | Step::Restore | Step::UpdateOs => {
            through_journal(state, request, image)
        }
    }
}

fn through_journal(state: &State, request: &Request, image: Option<&Folder>) -> Report {
    take_turn(state, request, image).unwrap_or_else(|error| {
        // Without the journal nobody knows how far an earlier pod's work came.
        Failure::from(error).report(request.step.unknown_outcome())
    })
}

fn take_turn(state: &State, request: &Request, image: Option<&Folder>) -> Result<Report> {
    let untouched = |cause: &str| Ok(Report::new(Outcome::Untouched, cause));
    if request.step == Step::Restore {
        forget_failed_rollback(state)?;
    }
    let arrived = Instant::now();
    let (mut unit_awaited_since, mut next_unit_check) = (arrived, arrived);
    loop {
        let lock = state.lock()?;
        let mut journal = Journal::load(state)?;
        if let Some(step) = journal.unstarted_step()
            && unit_awaited_since.elapsed() > LONGEST_UNIT_START
        {
            work::withdraw(state, journal, step, SystemTime::now() - LONGEST_UNIT_START)?;
            continue;
        }
        match journal.turn_of(request) {
            Turn::Repeat(report) => return Ok(report),
            Turn::Stage => return stage::run(state, request, image),
            Turn::NotStaged => return untouched("this update has nothing staged on the host; retry it"),
            Turn::Open => {
                if let Some(refusal) = stage::check_again(state, request) {
                    return Ok(refusal);
                }
                let admitted =
                    if request.step == Step::Restore { rollback::admit(state, request) } else { Ok(()) };
                // The unit comes first, so that open work always has one. It waits for the lock.
                if let Err(error) = admitted.and_then(|()| unit::enable_and_start(state)) {
                    return Ok(Failure::from(error).report(Outcome::Untouched));
                }
                journal.open(request);
                // A full disk refuses the journal before anything has changed.
                if let Err(error) = journal.save(state)
                    && Journal::load(state)?.work.is_none()
                {
                    return Ok(Failure::from(error).report(Outcome::Untouched));
                }
                unit_awaited_since = Instant::now();
                log(format_args!("the host goes on alone; see `journalctl -u {}`", unit::NAME));
            }
            Turn::Queue { behind } if arrived.elapsed() > LONGEST_QUEUE => {
                return untouched(&format!(
                    "the host is still busy with an earlier {behind}; see `journalctl -u {}` there, then retry",
                    unit::NAME
                ));
            }
            Turn::Join | Turn::Queue { .. } if Instant::now() >= next_unit_check => {
                next_unit_check = Instant::now() + UNIT_CHECK;
                if let Err(error) = unit::start() {
                    log(format_args!("{error:#}"));
                }
            }
            Turn::Join | Turn::Queue { .. } => {}
        }
        drop(lock);
        sleep(POLL);
    }
}

/// A rollback has the id of its update, so asking again is the only way to retry it.
fn forget_failed_rollback(state: &State) -> Result<()> {
    let _lock = state.lock()?;
    let mut journal = Journal::load(state)?;
    let has_failed =
        journal.answers.get(&Step::Restore).is_some_and(|report| report.outcome != Outcome::Done);
    if has_failed && journal.work.is_none() {
        journal.answers.remove(&Step::Restore);
        journal.save(state)?;
    }
    Ok(())
}
