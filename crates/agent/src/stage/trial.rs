//! The checks outside staging: for a plan, and once more just before the host changes.

use std::path::PathBuf;

use anyhow::{Context, Result};
use refit_protocol::{Outcome, Report, Request, Role, Step};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use super::check::Findings;
use super::{Folder, Horizon, preflight, stage};
use crate::failure::Failure;
use crate::host::files;
use crate::kubelet::Kubelet;
use crate::state::State;

/// Stages in a folder of its own and removes it, so that the journal and an update under way stay as they are.
pub fn check_only(state: &State, request: &Request, image: Option<&Folder>) -> Report {
    let scratch = State { root: state.check() };
    let checked = || {
        let _lock = scratch.lock()?;
        remove_when_stopped(scratch.staging())?;
        files::remove(&scratch.staging())?;
        let mut findings = Findings::ignoring(&request.ignore_preflight_errors);
        let staged = stage(&scratch, request, image, &mut findings);
        files::remove(&scratch.os_updates())?;
        files::remove(&scratch.staging())?;
        anyhow::Ok(match staged? {
            Some(_) => findings.passed(format!("the host is fit for {}", request.target)),
            None => findings.failed(),
        })
    };
    checked().unwrap_or_else(|error| Failure::from(error).report(Outcome::Untouched))
}

/// Days can pass after staging, in which files are edited and etcd members fail. Gives the refusal, if any.
pub fn check_again(state: &State, request: &Request) -> Option<Report> {
    let mut findings = Findings::ignoring(&request.ignore_preflight_errors);
    if matches!(request.step, Step::UpdateOs | Step::Reboot) && request.role != Role::Worker {
        super::etcd::check(request, None, &mut findings);
        return findings.block().then(|| findings.failed());
    }
    if !matches!(request.step, Step::ControlPlane | Step::Apply) {
        return None;
    }
    match Kubelet::inspect()
        .and_then(|kubelet| preflight::settings(state, request, &kubelet, Horizon::Now, &mut findings))
    {
        Ok(()) => findings.block().then(|| findings.failed()),
        Err(error) => Some(Failure::from(error).report(Outcome::Untouched)),
    }
}

/// Ctrl-C deletes the pod, and the kubelet then asks this process to end.
fn remove_when_stopped(folder: PathBuf) -> Result<()> {
    let mut signals = Signals::new([SIGTERM]).context("cannot listen for signals")?;
    std::thread::spawn(move || {
        signals.forever().next();
        // The main thread may add a file while the folder is being emptied.
        (0..10).find(|_| files::remove(&folder).is_ok());
        std::process::exit(128 + SIGTERM);
    });
    Ok(())
}
