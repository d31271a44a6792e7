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
use refit_protocol::{Binary, Outcome, Report, Request, Step};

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
    journal.save(state)?;
    files::remove(&state.staging())?;
    files::remove(&state.restart())?;

    let mut findings = Findings::ignoring(&request.ignore_preflight_errors);
    let report = match stage(state, request, image, &mut findings) {
        Ok(Some(staged)) => {
            (journal.staged, journal.extras) = staged;
            findings.passed(format!("{} is staged{}", request.target, journal.extras.summary()))
        }
        Ok(None) => findings.failed(),
        Err(error) => Failure::from(error).report(Outcome::Untouched),
    };
    if report.outcome != Outcome::Done {
        files::remove(&state.staging())?;
    }
    journal.answers.insert(Step::Stage, report.clone());
    journal.save(state)?;
    Ok(report)
}

/// The binaries' digests and what else is staged, or `None` as soon as findings make going on pointless.
fn stage(
    state: &State,
    request: &Request,
    image: Option<&Folder>,
    findings: &mut Findings,
) -> Result<Option<(BTreeMap<Binary, String>, Extras)>> {
    preflight::kind_of_host(findings);
    if findings.block() {
        return Ok(None);
    }
    let kubelet = Kubelet::inspect()?;
    preflight::host(request, findings)?;
    findings.add(Check::ContainerRuntime, crate::runtime::crio_problem(&kubelet, &request.target));
    let binaries = kubelet.binaries()?;
    let owners = packages::choose(request, &binaries, findings)?;
    room::check(state, request, &binaries, owners.is_some(), findings);
    if findings.block() {
        return Ok(None);
    }

    let (architecture, route) = (architecture::of_host(), Route::of(&request.host.network)?);
    pins::check(request, &architecture, findings)?;
    let mut extras = Extras::default();
    let supply = Supply { owners: owners.as_ref(), image, route: &route };
    let digests = match &owners {
        Some(owners) if request.replaces(Binary::Kubeadm) => {
            let (packages, binaries) = packages::fetch(state, request, owners, &route, findings)?;
            findings.add_all(Check::Packages, packages::overwritten_edits(&packages.old, &kubelet));
            extras.packages = Some(packages);
            supply::verified(&binaries, state, request, &Binary::ALL)?
        }
        _ => supply.fetch(state, request, &Binary::ALL)?,
    };

    // Nothing staged has run before this line.
    preflight::binaries(state, request, &Binary::ALL, findings)?;
    extras.passing = route::passing(state, request, &supply, findings)?;
    if findings.block() {
        return Ok(None);
    }
    preflight::settings(state, request, &kubelet, Horizon::Now, findings)?;
    kubelet_api::check(state, request, findings);
    removed_apis::check(state, request, findings);
    if request.replaces(Binary::Kubelet) {
        extras.programs = runtime::fetch(state, request, image, &route, findings)?;
        runtime::check_support(state, request, &kubelet, findings);
    }
    files::remove(&state.scratch())?;
    route::look_ahead(state, request, &kubelet, &supply, findings)?;
    Ok((!findings.block()).then_some((digests, extras)))
}
