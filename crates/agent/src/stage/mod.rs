//! Checks the host, then fetches and verifies the binaries. Writes only in the agent's own folder.

mod check;
mod fetch;
mod folder;
mod images;
mod mirror;
mod preflight;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Outcome, Report, Request, Role, Source, Step};

pub use check::Check;
use check::Findings;
use fetch::Supplier;
pub use folder::Folder;
use mirror::Mirror;

use crate::failure::Failure;
use crate::host::files;
use crate::journal::Journal;
use crate::kubelet::Kubelet;
use crate::state::State;

/// The caller holds the lock, and the journal is closed.
pub fn run(state: &State, request: &Request, image: Option<Folder>) -> Result<Report> {
    // Saved first, so that an earlier update stops claiming the binaries that are about to go.
    let mut journal = Journal::new(&request.id);
    journal.save(state)?;
    files::remove(&state.staging())?;

    let mut findings = Findings::ignoring(&request.ignore_preflight_errors);
    let report = match stage(state, request, image, &mut findings) {
        Ok(Some(digests)) => {
            journal.staged = digests;
            findings.passed(format!("{} is staged", request.target))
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

/// The binaries' digests, or `None` as soon as findings make going on pointless.
fn stage(
    state: &State,
    request: &Request,
    image: Option<Folder>,
    findings: &mut Findings,
) -> Result<Option<BTreeMap<Binary, String>>> {
    preflight::init_system(findings);
    if findings.block() {
        return Ok(None);
    }
    let kubelet = Kubelet::inspect()?;
    preflight::host(state, request, &kubelet, findings)?;
    if findings.block() {
        return Ok(None);
    }

    let architecture = preflight::architecture();
    let supplier: Box<dyn Supplier> = match &request.source {
        Source::Mirror(url) => {
            Box::new(Mirror::new(url, &request.target, &architecture, mirror::host_roots()?))
        }
        Source::Folder(path) => Box::new(Folder::open(path, path.clone())?),
        Source::Image(_) => Box::new(image.context("the pod holds no binaries from the source image")?),
    };
    let digests = fetch::all(&*supplier, &request.digests, &architecture, state)?;

    // Nothing staged has run before this line.
    preflight::binaries(state, request, findings)?;
    if findings.block() {
        return Ok(None);
    }
    preflight::settings(state, request, &kubelet, findings)?;
    if !findings.block() && request.role != Role::Worker {
        findings.add_error(Check::ImagePull, images::pull(state, request));
    }
    Ok((!findings.block()).then_some(digests))
}
