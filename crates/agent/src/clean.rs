//! Removes what the agent keeps on a host, so that Refit can be uninstalled.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use refit_protocol::{Finding, Outcome, Report, Request};

use crate::failure::Failure;
use crate::host::etcd_copies::EtcdCopies;
use crate::host::files;
use crate::journal::Journal;
use crate::state::State;
use crate::{unit, work};

pub fn answer(state: &State, request: &Request) -> Report {
    let cleaned = clean(state, request.delete_snapshots, unit::remove).and_then(|mut report| {
        report.findings.extend(clean_copies(&EtcdCopies::on_host(), request.delete_snapshots)?);
        Ok(report)
    });
    cleaned.unwrap_or_else(|error| Failure::from(error).report(Outcome::Untouched))
}

/// kubeadm's copies go or stay with the snapshots.
fn clean_copies(copies: &EtcdCopies, delete: bool) -> Result<Option<Finding>> {
    copies.end()?;
    if delete {
        copies.remove_all_but(&[])?;
    }
    let kept = match copies.holding_data()?.len() {
        0 => return Ok(None),
        1 => "1 copy".to_owned(),
        count => format!("{count} copies"),
    };
    let folder = copies.folder.display();
    let message =
        format!("kept {kept} of etcd that kubeadm made in {folder}, with every Secret of the cluster");
    Ok(Some(Finding { check: "EtcdSnapshots".into(), message }))
}

fn clean(state: &State, delete_snapshots: bool, remove_unit: impl FnOnce() -> Result<()>) -> Result<Report> {
    let _lock = state.lock()?;
    if let Some(work) = Journal::load(state)?.work {
        let Request { step, target, .. } = work.request;
        bail!("the host is busy with the {step} of {target}; run this again when that has ended");
    }
    remove_unit()?;
    remove_all_but_snapshots(state)?;

    let (folder, mut report) = (state.snapshots(), Report::new(Outcome::Done, "cleaned"));
    let mut snapshots = files::within(&folder)?;
    snapshots.retain(|path| work::is_snapshot(&path.file_name().unwrap_or_default().to_string_lossy()));
    if delete_snapshots || snapshots.is_empty() {
        // One by one, since their folder may be on a disk that holds more, such as etcd's own data.
        snapshots.iter().try_for_each(|path| files::remove(path))?;
        remove_if_empty(&folder)?;
        remove_if_empty(&state.root)?;
    } else {
        let kept = snapshots.len();
        let files = if kept == 1 { "1 etcd snapshot".into() } else { format!("{kept} etcd snapshots") };
        let message = format!("kept {files} in {}, with every Secret of the cluster", folder.display());
        report.findings.push(Finding { check: "EtcdSnapshots".into(), message });
    }
    Ok(report)
}

/// The folder may be a link to a disk that holds other files too, or that disk's mount point. Those stay.
fn remove_all_but_snapshots(state: &State) -> Result<()> {
    let is_shared = is_elsewhere(&state.root)?;
    // Others call their folders "backup" too.
    let is_own =
        |path: &Path| state.owns(path) && (path != state.backup() || work::Backup::load(path).is_some());
    for entry in fs::read_dir(&state.root).with_context(|| format!("cannot read {}", state.root.display()))? {
        let path = entry?.path();
        if path != state.snapshots() && (!is_shared || is_own(&path)) {
            files::remove(&path)?;
        }
    }
    Ok(())
}

fn is_elsewhere(folder: &Path) -> Result<bool> {
    let device = |path: &Path| {
        fs::metadata(path).map(|found| found.dev()).with_context(|| format!("cannot read {}", path.display()))
    };
    Ok(folder.is_symlink() || device(folder)? != device(&folder.join(".."))?)
}

/// A mount point or a link is the administrator's, and stays.
fn remove_if_empty(folder: &Path) -> Result<()> {
    use ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound, ResourceBusy};
    match fs::remove_dir(folder).map_err(|error| (error.kind(), error)) {
        Ok(()) => files::sync_parent(folder),
        Err((DirectoryNotEmpty | NotADirectory | NotFound | ResourceBusy, _)) => Ok(()),
        Err((_, error)) => Err(error).with_context(|| format!("cannot remove {}", folder.display())),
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
        let index = r#"{"update": "a", "kubeletVersion": "v1.33.4", "settled": true, "files": []}"#;
        fs::write(state.backup().join("index.json"), index).unwrap();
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
    fn a_shared_disks_own_etcd_and_backup_folders_stay() {
        let host = tempfile::tempdir().unwrap();
        let (state, disk) = (State { root: host.path().join("refit") }, host.path().join("disk"));
        let foreign = [disk.join("etcd/member"), disk.join("backup/monday")];
        for folder in &foreign {
            fs::create_dir_all(folder).unwrap();
        }
        std::os::unix::fs::symlink(&disk, &state.root).unwrap();
        for delete_snapshots in [false, true] {
            assert_eq!(clean(&state, delete_snapshots, || Ok(())).unwrap().findings, []);
            assert!(foreign.iter().all(|folder| folder.exists()));
        }
    }

    #[test]
    fn a_host_that_is_or_may_be_changing_keeps_its_unit_and_its_backup() {
        let (_host, state) = used_host();
        let refusal = || clean(&state, true, || unreachable!("the unit must stay")).unwrap_err();
        let mut journal = Journal::new("a");
        journal.work = Some(Work::new(&request("a", Step::Apply), refit_protocol::Due::default()));
        journal.save(&state).unwrap();
        assert!(refusal().to_string().contains("busy with the apply of v1.34.3"));

        fs::write(state.journal(), "{").unwrap();
        assert!(format!("{:#}", refusal()).contains("damaged"));
        assert!(state.backup().join("kubelet").exists());
    }

    #[test]
    fn kubeadms_copies_are_named_and_go_with_the_snapshots() {
        let host = tempfile::tempdir().unwrap();
        let (copies, copy) =
            (EtcdCopies { folder: host.path().into() }, host.path().join("kubeadm-backup-etcd-1"));
        fs::create_dir(&copy).unwrap();
        fs::write(copy.join("db"), "database").unwrap();
        assert!(clean_copies(&copies, false).unwrap().unwrap().message.starts_with("kept 1 copy of etcd"));
        assert!(copy.exists());
        assert_eq!(clean_copies(&copies, true).unwrap(), None);
        assert!(!copy.exists());
    }
}
