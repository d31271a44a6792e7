//! Tells whether the host needs a reboot, and reboots it once however often it is asked.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use refit_protocol::{Outcome, Report, Request};

use crate::failure::Failure;
use crate::host::command::{self, Command};
use crate::host::{files, systemd};
use crate::journal::Journal;
use crate::state::State;
use crate::{stage, unit};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Debian's and Ubuntu's packages leave it, and a boot removes it.
const REQUIRED: &str = "/var/run/reboot-required";

pub fn require() -> Result<()> {
    files::write(Path::new(REQUIRED), b"*** System restart required ***\n", 0o644)
}

pub fn is_required() -> Result<bool> {
    if Path::new(REQUIRED).exists() {
        return Ok(true);
    }
    // From dnf 5 on it is only a plugin.
    let ask = match (command::find("needs-restarting"), command::find("dnf")) {
        (Some(program), _) => Command::new(program),
        (None, Some(dnf)) if command::find("dpkg").is_none() => Command::new(dnf).arg("needs-restarting"),
        _ => return Ok(false),
    };
    let answer = ask.arg("-r").output()?;
    let says_so = answer.stdout.contains("Reboot is required");
    ensure!(
        says_so || answer.succeeded(),
        "`needs-restarting -r` {}, so nothing tells whether a reboot is required; install dnf-plugins-core",
        answer.ending()
    );
    Ok(says_so)
}

pub fn answer(state: &State, request: &Request) -> Report {
    reboot(state, request).unwrap_or_else(|error| Failure::from(error).report(Outcome::Untouched))
}

fn reboot(state: &State, request: &Request) -> Result<Report> {
    let current = fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
    if !is_due(request.boot_id.as_deref(), &current)? {
        return Ok(Report::new(Outcome::Done, "the host has rebooted"));
    }
    let _lock = state.lock()?;
    if let Some(work) = Journal::load(state)?.work {
        bail!(
            "the host is busy with an earlier {}; see `journalctl -u {}` there, then retry",
            work.request.step,
            unit::NAME
        );
    }
    if !systemd::is_stopping() {
        if let Some(refusal) = stage::check_again(state, request) {
            return Ok(refusal);
        }
        systemd::reboot()?;
    }
    Ok(Report::new(Outcome::Done, "the host is rebooting"))
}

fn is_due(to_end: Option<&str>, current: &str) -> Result<bool> {
    let to_end = to_end.map(str::trim).filter(|id| !id.is_empty());
    let to_end = to_end.context("the request names no boot ID, so a reboot could repeat for ever")?;
    Ok(to_end.eq_ignore_ascii_case(current.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_boot_is_ended() {
        assert!(is_due(Some("3f2a"), "3f2a\n").unwrap());
        assert!(!is_due(Some("3f2a"), "9c01\n").unwrap());
        assert!(is_due(None, "3f2a\n").is_err() && is_due(Some(""), "\n").is_err());
    }
}
