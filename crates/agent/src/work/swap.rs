//! Puts what is staged in place of what runs. Safe to run again, from any point.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Component, Request};

use super::backup::Backup;
use crate::failure::Failure;
use crate::host::image_store::ImageStore;
use crate::host::{files, selinux, systemd};
use crate::kubelet::Kubelet;
use crate::packages::Set;
use crate::runtime::{self, Containerd};
use crate::staged::{Extras, Program};
use crate::state::State;
use crate::{excerpt, log};

pub fn all(
    state: &State,
    request: &Request,
    binaries: &BTreeMap<Binary, String>,
    extras: &Extras,
) -> Result<(), Failure> {
    let backup = Backup::load(&state.backup()).context("the backup is missing or damaged")?;
    // Packages go first, since one may own a file that is replaced below.
    if let Some(packages) = &extras.packages {
        let held = backup.packages().map(|old| old.held.clone()).unwrap_or_default();
        Set { held, ..packages.new.clone() }.install(&state.new_packages())?;
    }
    container_runtime(state, &extras.programs, &backup)?;
    for (binary, path) in Kubelet::inspect()?.binaries()?.into_iter().filter(|(it, _)| request.replaces(*it))
    {
        let sha256 = binaries.get(&binary).with_context(|| format!("no {binary} is staged"))?;
        replace(&state.staged(binary), &path, sha256)?;
    }
    Ok(())
}

fn container_runtime(state: &State, programs: &[Program], backup: &Backup) -> Result<(), Failure> {
    for program in programs {
        replace(&program.staged(state), &program.destination, &program.sha256)?;
    }
    if !programs.iter().any(|program| program.component == Component::Containerd) {
        return Ok(());
    }
    let (containerd, restarted_at) = (Containerd::inspect()?, SystemTime::now());
    let kubelet = Kubelet::inspect()?;
    let store = ImageStore { endpoint: kubelet.runtime_endpoint() };
    let start = || containerd.restart_if_replaced().and_then(|()| store.serves_the_kubelet());
    let Err(error) = start() else { return Ok(()) };
    let evidence = excerpt::last_errors(&systemd::log_since(runtime::UNIT, restarted_at).unwrap_or_default());
    let failure = Failure::from(error.context("the new containerd does not start")).with_log(evidence);
    // Not left to the restore, which a control plane may not get.
    let replaced: Vec<_> = programs.iter().map(|program| program.destination.as_path()).collect();
    Err(match backup.restore_only(&replaced).and_then(|()| start()) {
        Ok(()) => failure.and("the old one runs again"),
        Err(error) => failure.and(format!("nor does the old one: {error:#}")),
    })
}

fn replace(staged: &Path, destination: &Path, sha256: &str) -> Result<()> {
    if files::has_sha256(destination, sha256) {
        return Ok(());
    }
    log(format_args!("replacing {}", destination.display()));
    let is_new = !destination.exists();
    let mode = if is_new { 0o755 } else { files::mode(destination)? };
    files::install(files::open(staged)?, destination, mode, Some(sha256))?;
    if is_new { selinux::label_by_policy(destination) } else { Ok(()) }
}
