//! Removes what the agent keeps on a host, so that Refit can be uninstalled.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};
use refit_protocol::{Finding, Outcome, Report, Request};

use crate::failure::Failure;
use crate::host::files;
use crate::journal::Journal;
use crate::state::State;
use crate::{unit, work};

pub fn answer(state: &State, request: &Request) -> Report {
    clean(state, request.delete_snapshots, unit::remove)
        .unwrap_or_else(|error| Failure::from(error).report(Outcome::Untouched))
}

fn clean(state: &State, delete_snapshots: bool, remove_unit: impl FnOnce() -> Result<()>) -> Result<Report> {
    let _lock = state.lock()?;
    if let Some(work) = Journal::load(state)?.work {
        let Request { step, target, .. } = work.request;
        bail!("the host is busy with the {step} of {target}; run this again when that has ended");
    }
    remove_unit()?;

    let snapshots = state.snapshots();
    let kept = if delete_snapshots { 0 } else { fs::read_dir(&snapshots).map_or(0, Iterator::count) };
    let mut report = Report::new(Outcome::Done, "cleaned");
    if kept == 0 {
        // One by one, since their folder may be a link too.
        for path in files::within(&snapshots)? {
            if work::is_snapshot(&path.file_name().unwrap_or_default().to_string_lossy()) {
                files::remove(&path)?;
            }
        }
        empty(state, None)?;
        remove_unless_moved(&state.root)?;
    } else {
        empty(state, Some(&snapshots))?;
        let files = if kept == 1 { "1 etcd snapshot".into() } else { format!("{kept} etcd snapshots") };
        let message = format!("kept {files} in {}, with every Secret of the cluster", snapshots.display());
        report.findings.push(Finding { check: "EtcdSnapshots".into(), message });
    }
    Ok(report)
}

/// A link may lead to a folder that holds other files too, and those stay.
fn empty(state: &State, spared: Option<&Path>) -> Result<()> {
    let root = &state.root;
    for entry in fs::read_dir(root).with_context(|| format!("cannot read {}", root.display()))? {
        let path = entry?.path();
        if Some(&*path) != spared && (!root.is_symlink() || state.owns(&path)) {
            files::remove(&path)?;
        }
    }
    Ok(())
}

/// A mount point or a link is the administrator's.
fn remove_unless_moved(folder: &Path) -> Result<()> {
    match fs::remove_dir(folder) {
        Ok(()) => files::sync_parent(folder),
        Err(error) if matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot remove {}", folder.display())),
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::Step;
    use tempfile::TempDir;

    use super::*;
    use crate::journal::tests::request;
    use crate::work::Work;

    fn used_host() -> (TempDir, State) {
        let host = tempfile::tempdir().unwrap();
        let state = State { root: host.path().join("refit") };
        for folder in [state.staging(), state.backup(), state.snapshots()] {
            files::create_private_folder(&folder).unwrap();
        }
        fs::write(state.backup().join("kubelet"), "old").unwrap();
        Journal::new("a").save(&state).unwrap();
        (host, state)
    }

    #[test]
    fn nothing_stays_and_a_second_run_leaves_nothing_either() {
        let (_host, state) = used_host();
        for _ in 0..2 {
            assert_eq!(clean(&state, false, || Ok(())).unwrap(), Report::new(Outcome::Done, "cleaned"));
            assert!(!state.root.exists());
        }
    }

    #[test]
    fn snapshots_are_named_and_go_only_on_request() {
        let (_host, state) = used_host();
        let snapshot = state.snapshots().join("1-before-v1.34.3.db");
        fs::write(&snapshot, "database").unwrap();
        let report = clean(&state, false, || Ok(())).unwrap();
        assert!(report.findings[0].message.starts_with("kept 1 etcd snapshot in"));
        assert!(snapshot.exists());
        assert_eq!(fs::read_dir(&state.root).unwrap().count(), 1);

        assert_eq!(clean(&state, true, || Ok(())).unwrap().findings, []);
        assert!(!state.root.exists());
    }

    #[test]
    fn behind_a_link_the_agents_files_go_and_no_others() {
        for linked in ["refit", "refit/etcd"] {
            let (host, state) = used_host();
            fs::write(state.snapshots().join("1-before-v1.34.3.db"), "database").unwrap();
            fs::write(state.root.join("journal.json.refit-new"), "half").unwrap();
            let (link, disk) = (host.path().join(linked), host.path().join("disk"));
            fs::rename(&link, &disk).unwrap();
            std::os::unix::fs::symlink(&disk, &link).unwrap();
            fs::write(disk.join("other"), "").unwrap();

            assert_eq!(clean(&state, true, || Ok(())).unwrap(), Report::new(Outcome::Done, "cleaned"));
            let left: Vec<_> = fs::read_dir(&disk).unwrap().map(|entry| entry.unwrap().file_name()).collect();
            assert_eq!(left, ["other"], "{linked}");
        }
    }

    #[test]
    fn a_host_that_is_or_may_be_changing_keeps_its_unit_and_its_backup() {
        let (_host, state) = used_host();
        let refusal = || clean(&state, true, || unreachable!("the unit must stay")).unwrap_err();
        let mut journal = Journal::new("a");
        journal.work = Some(Work::new(&request("a", Step::Apply)));
        journal.save(&state).unwrap();
        assert!(refusal().to_string().contains("busy with the apply of v1.34.3"));

        fs::write(state.journal(), "{").unwrap();
        assert!(format!("{:#}", refusal()).contains("damaged"));
        assert!(state.backup().join("kubelet").exists());
    }
}
