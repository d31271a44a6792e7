use std::fs;

use refit_protocol::Step;

use super::*;
use crate::journal::tests::request;

struct Host(tempfile::TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for name in ["kubeadm", "kubelet", "checkpoint"] {
            files::write(&host.path(name), b"old", 0o750).unwrap();
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        files::write(&self.path(name), content.as_bytes(), 0o600).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn back_up(&self, version: &str) -> Backup {
        self.back_up_with(&Request { from: version.parse().unwrap(), ..request("a", Step::Apply) }, &[])
    }

    fn back_up_with(&self, request: &Request, others: &[&str]) -> Backup {
        let paths = |names: &[&str]| names.iter().map(|name| self.path(name)).collect();
        let contents = Contents {
            kubernetes: paths(&["kubeadm", "kubelet", "absent"]),
            checkpoints: paths(&["checkpoint", "absent-checkpoint"]),
            others: paths(others),
        };
        Backup::ensure(&self.path("backup"), request, &contents).unwrap();
        Backup::load(&self.path("backup")).unwrap()
    }
}

#[test]
fn restores_content_and_mode() {
    let host = Host::new();
    let backup = host.back_up("1.33.4");
    host.write("checkpoint", "new");
    assert!(backup.matches_host());
    host.write("kubelet", "new");
    assert!(!backup.matches_host());

    backup.restore(Checkpoints::PutBack).unwrap();
    assert_eq!([host.read("kubelet"), host.read("checkpoint")], ["old", "old"]);
    assert_eq!(files::mode(&host.path("kubelet")).unwrap(), 0o750);
}

#[test]
fn of_what_the_new_version_added_only_checkpoints_are_removed() {
    let host = Host::new();
    let backup = host.back_up("1.33.4");
    let added = ["absent", "absent-checkpoint"];
    for name in added {
        host.write(name, "new");
    }
    backup.restore(Checkpoints::PutBack).unwrap();
    assert_eq!(added.map(|name| host.path(name).exists()), [true, false]);
}

#[test]
fn a_retry_keeps_the_backup_of_an_unfinished_attempt() {
    let host = Host::new();
    host.back_up("1.33.4");
    host.write("kubelet", "half upgraded");
    host.back_up("1.33.4");
    assert_eq!(host.read("backup/kubelet"), "old");
}

#[test]
fn a_whole_host_is_saved_afresh() {
    let host = Host::new();
    host.back_up("1.33.4").settle().unwrap();
    host.write("kubelet", "edited since");
    host.back_up("1.33.4");
    assert_eq!(host.read("backup/kubelet"), "edited since");

    host.write("kubelet", "upgraded by hand");
    host.back_up("1.34.3");
    assert_eq!(host.read("backup/kubelet"), "upgraded by hand");
}

#[test]
fn a_damaged_copy_is_not_installed_and_does_not_stop_the_others() {
    let host = Host::new();
    let backup = host.back_up("1.33.4");
    for name in ["kubeadm", "kubelet"] {
        host.write(name, "new");
    }
    host.write("backup/kubeadm", "damaged");
    assert!(backup.verify().unwrap_err().to_string().ends_with("backup/kubeadm is missing or damaged"));
    assert!(backup.restore(Checkpoints::PutBack).is_err());
    assert_eq!([host.read("kubeadm"), host.read("kubelet")], ["new", "old"]);
}

#[test]
fn a_late_restore_never_brings_stale_checkpoints_back() {
    let host = Host::new();
    let (backup, checkpoints) = (host.back_up("1.33.4"), ["checkpoint", "absent-checkpoint"]);
    for name in checkpoints {
        host.write(name, "new");
    }
    backup.restore(Checkpoints::Leave).unwrap();
    assert_eq!(checkpoints.map(|name| host.read(name)), ["new", "new"]);
    backup.restore(Checkpoints::Remove).unwrap();
    assert_eq!(checkpoints.map(|name| host.path(name).exists()), [false, false]);
}

#[test]
fn a_retry_takes_the_backup_over_and_adds_what_is_new_to_it() {
    let host = Host::new();
    host.back_up("1.33.4");
    host.write("kubelet", "half upgraded");
    fs::create_dir(host.path("bin")).unwrap();
    host.write("bin/kubelet", "a namesake");
    let retry = request("b", Step::Apply);
    let backup = host.back_up_with(&retry, &["bin/kubelet", "bin/shim"]);
    assert!(backup.is_of(&retry) && !backup.is_of(&request("a", Step::Restore)));

    host.write("bin/shim", "new");
    assert!(!backup.matches_host());
    for name in ["kubelet", "bin/kubelet"] {
        host.write(name, "new");
    }
    backup.restore(Checkpoints::PutBack).unwrap();
    assert_eq!([host.read("kubelet"), host.read("bin/kubelet")], ["old", "a namesake"]);
    assert!(!host.path("bin/shim").exists());
}

#[test]
fn a_restore_removes_what_an_interrupted_swap_was_writing() {
    let host = Host::new();
    let backup = host.back_up_with(&request("a", Step::Apply), &["shim"]);
    let unfinished = ["kubelet.refit-new", "shim.refit-new"];
    for name in unfinished {
        host.write(name, "half");
    }
    backup.restore(Checkpoints::PutBack).unwrap();
    assert_eq!(unfinished.map(|name| host.path(name).exists()), [false, false]);
}

#[test]
fn a_host_that_was_put_back_by_hand_is_saved_afresh_by_the_next_update() {
    let host = Host::new();
    host.back_up("1.33.4");
    host.write("checkpoint", "weeks later");
    host.back_up("1.33.4");
    assert_eq!(host.read("backup/checkpoint"), "old");
    host.back_up_with(&request("b", Step::Apply), &[]);
    assert_eq!(host.read("backup/checkpoint"), "weeks later");
}

#[test]
fn a_minor_upgrade_adds_checkpoints_to_the_backup_of_an_unfinished_patch_upgrade() {
    let host = Host::new();
    let patch = Contents { kubernetes: vec![host.path("kubelet")], checkpoints: vec![], others: vec![] };
    Backup::ensure(&host.path("backup"), &request("a", Step::Apply), &patch).unwrap();
    host.write("kubelet", "half upgraded");
    let backup = host.back_up_with(&request("b", Step::Apply), &[]);
    for name in ["checkpoint", "absent-checkpoint"] {
        host.write(name, "new");
    }
    backup.restore(Checkpoints::PutBack).unwrap();
    assert_eq!([host.read("kubelet"), host.read("checkpoint")], ["old", "old"]);
    assert!(!host.path("absent-checkpoint").exists());
}
