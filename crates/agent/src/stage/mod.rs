//! Checks the host, then fetches and verifies the binaries. Beside pulling images and trying them out, it
//! writes only in the agent's own folder.

mod at_once;
mod certificates;
mod check;
mod component_flags;
mod edits;
mod etcd;
mod fetch;
mod folder;
mod forecast;
mod images;
mod kubelet_api;
mod maintenance;
mod mirror;
mod packages;
mod pins;
mod preflight;
mod rehearsal;
mod removed_apis;
mod resolve;
mod room;
mod route;
mod runtime;
mod supply;
mod trial;

use std::collections::BTreeMap;

use anyhow::Result;
use refit_protocol::{Binary, Outcome, Report, Request, Scope, Step};

pub use at_once::render;
pub use check::{Check, Findings};
pub use edits::{record_written, with_kept_edits};
pub use etcd::is_alone as is_etcd_alone;
pub use folder::Folder;
use rehearsal::Horizon;
pub use resolve::answer as resolve;
use supply::Supply;
pub use trial::{check_again, check_only};

use crate::failure::Failure;
use crate::host::{architecture, files};
use crate::journal::Journal;
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::staged::Extras;
use crate::state::State;

/// The caller holds the lock, and the journal is closed.
pub fn run(state: &State, request: &Request, image: Option<&Folder>) -> Result<Report> {
    // Saved first, so that an earlier update stops claiming the binaries that are about to go.
    let mut journal = Journal::new(&request.id);
    journal.foreseen.clone_from(&request.later);
    let request = &Journal::load(state)?.without_foreseen(request);
    journal.save(state)?;
    files::remove(&state.staging())?;
    files::remove(&state.restart())?;
    files::remove(&state.os_updates())?;

    let mut findings = Findings::ignoring(&request.ignore_preflight_errors);
    let report = match stage(state, request, image, &mut findings) {
        Ok(Some(Staged { binaries, extras, os_updates })) => {
            (journal.staged, journal.extras, journal.os_updates) = (binaries, extras, os_updates);
            findings.passed(format!("{} is staged{}", request.target, journal.extras.summary()))
        }
        Ok(None) => findings.failed(),
        Err(error) => Failure::from(error).report(Outcome::Untouched),
    };
    if journal.staged.is_empty() {
        files::remove(&state.staging())?;
    }
    if journal.os_updates.is_none() {
        files::remove(&state.os_updates())?;
    }
    journal.answers.insert(Step::Stage, report.clone());
    journal.save(state)?;
    Ok(report)
}

#[derive(Default)]
struct Staged {
    /// Their digests.
    binaries: BTreeMap<Binary, String>,
    extras: Extras,
    os_updates: Option<crate::os_updates::Staged>,
}

/// `None` as soon as findings make going on pointless.
fn stage(
    state: &State,
    request: &Request,
    image: Option<&Folder>,
    findings: &mut Findings,
) -> Result<Option<Staged>> {
    preflight::kind_of_host(findings);
    if findings.block() {
        return Ok(None);
    }
    let kubelet = Kubelet::inspect()?;
    preflight::host(request, findings)?;
    let os_updates = maintenance::of_system(state, request, &kubelet, findings);
    let staged = if request.scope == Scope::VersionStays {
        maintenance::of_kubernetes(state, request, &kubelet, findings)?
    } else {
        release(state, request, &kubelet, image, findings)?
    };
    Ok((!findings.block()).then_some(Staged { os_updates, ..staged }))
}

fn release(
    state: &State,
    request: &Request,
    kubelet: &Kubelet,
    image: Option<&Folder>,
    findings: &mut Findings,
) -> Result<Staged> {
    findings.add(Check::ContainerRuntime, crate::runtime::crio_problem(kubelet, &request.target));
    let binaries = kubelet.binaries()?;
    let owners = packages::choose(request, &binaries, findings)?;
    room::check(state, request, &binaries, owners.is_some(), findings);
    if findings.block() {
        return Ok(Staged::default());
    }

    let (architecture, route) = (architecture::of_host(), Route::of(&request.host.network)?);
    pins::check(request, &architecture, findings)?;
    let mut extras = Extras::default();
    let supply = Supply { owners: owners.as_ref(), image, route: &route };
    let digests = match &owners {
        Some(owners) if request.replaces(Binary::Kubeadm) => {
            let (packages, binaries) = packages::fetch(state, request, owners, &route, findings)?;
            findings.add_all(Check::Packages, packages::overwritten_edits(&packages.old, kubelet));
            extras.packages = Some(packages);
            supply::verified(&binaries, state, request, &Binary::ALL)?
        }
        _ => supply.fetch(state, request, &Binary::ALL)?,
    };

    // Nothing staged has run before this line.
    preflight::binaries(state, request, &Binary::ALL, findings)?;
    extras.passing = route::passing(state, request, &supply, findings)?;
    if findings.block() {
        return Ok(Staged::default());
    }
    preflight::settings(state, request, kubelet, Horizon::Now, findings)?;
    kubelet_api::check(state, request, findings);
    removed_apis::check(state, request, findings);
    if request.replaces(Binary::Kubelet) {
        extras.programs = runtime::fetch(state, request, image, &route, findings)?;
        runtime::check_support(state, request, kubelet, findings);
    }
    files::remove(&state.scratch())?;
    route::look_ahead(state, request, kubelet, &supply, findings)?;
    Ok(Staged { binaries: digests, extras, os_updates: None })
}
