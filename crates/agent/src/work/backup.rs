//! Copies of what an upgrade replaces, kept until the next upgrade.

use std::path::{Path, PathBuf};

use anyhow::Result;
use refit_protocol::Version;
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::log;

/// An older kubelet can refuse these once a newer one has rewritten them.
pub const CHECKPOINTS: [&str; 5] = [
    "actuated_pods_state",
    "allocated_pods_state",
    "cpu_manager_state",
    "dra_manager_state",
    "memory_manager_state",
];

/// Written last, so that a backup without it does not count.
const INDEX: &str = "index.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    #[serde(skip)]
    folder: PathBuf,
    kubelet_version: Version,
    /// Whether the host has since reached the new version or gone back. Until then it
    /// may be a mix of both, and a retry must not save that over the real old state.
    settled: bool,
    files: Vec<Saved>,
    /// A restore removes these, but no other new file: kubeadm v1.34 moves the CRI socket from the
    /// Node to `instance-config.yaml`, and cannot be run again without it.
    #[serde(default)]
    absent_checkpoints: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    path: PathBuf,
    /// Its name in the backup's folder.
    copy: String,
    mode: u32,
    sha256: String,
    /// The kubelet changes these by itself.
    is_checkpoint: bool,
}

impl Backup {
    pub fn load(folder: &Path) -> Option<Self> {
        let text = files::read_if_present(&folder.join(INDEX)).ok()??;
        Some(Self { folder: folder.to_owned(), ..serde_json::from_str(&text).ok()? })
    }

    /// Saves those of the files that exist, unless an unfinished attempt at the same upgrade already has.
    pub fn ensure(
        folder: &Path,
        running: &Version,
        replaced: &[PathBuf],
        checkpoints: &[PathBuf],
    ) -> Result<()> {
        if Self::load(folder).is_some_and(|earlier| !earlier.settled && earlier.kubelet_version == *running) {
            return Ok(());
        }
        log(format_args!("backing up {running} to {}", folder.display()));
        files::remove(&folder.join(INDEX))?;
        files::remove(folder)?;
        files::create_private_folder(folder)?;
        let mut saved = Vec::new();
        for named in replaced.iter().chain(checkpoints).filter(|path| path.exists()) {
            let path = named.canonicalize()?;
            let copy = named.file_name().unwrap_or_default().display().to_string();
            let sha256 = files::install(files::open(&path)?, &folder.join(&copy), 0o600, None)?;
            saved.push(Saved {
                mode: files::mode(&path)?,
                path,
                copy,
                sha256,
                is_checkpoint: checkpoints.contains(named),
            });
        }
        let absent_checkpoints = checkpoints.iter().filter(|path| !path.exists()).cloned().collect();
        let (folder, kubelet_version) = (folder.to_owned(), running.clone());
        Self { folder, kubelet_version, settled: false, files: saved, absent_checkpoints }.save()
    }

    pub fn matches_host(&self) -> bool {
        self.files.iter().all(|file| file.is_checkpoint || files::has_sha256(&file.path, &file.sha256))
    }

    /// Puts back every file that it can, and returns the first error.
    pub fn restore(&self) -> Result<()> {
        let changed = self.files.iter().filter(|file| !files::has_sha256(&file.path, &file.sha256));
        let removed = self.absent_checkpoints.iter().map(|path| files::remove(path));
        let results: Vec<_> = changed.map(|file| self.put_back(file)).chain(removed).collect();
        results.into_iter().collect()
    }

    pub fn settle(self) -> Result<()> {
        Self { settled: true, ..self }.save()
    }

    fn put_back(&self, file: &Saved) -> Result<()> {
        log(format_args!("restoring {}", file.path.display()));
        let copy = files::open(&self.folder.join(&file.copy))?;
        files::install(copy, &file.path, file.mode, Some(&file.sha256)).map(drop)
    }

    fn save(&self) -> Result<()> {
        files::write(&self.folder.join(INDEX), &serde_json::to_vec_pretty(self)?, 0o600)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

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
            let replaced = ["kubeadm", "kubelet", "absent"].map(|name| self.path(name));
            let folder = self.path("backup");
            let checkpoints = ["checkpoint", "absent-checkpoint"].map(|name| self.path(name));
            Backup::ensure(&folder, &version.parse().unwrap(), &replaced, &checkpoints).unwrap();
            Backup::load(&folder).unwrap()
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

        backup.restore().unwrap();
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
        backup.restore().unwrap();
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
        assert!(backup.restore().is_err());
        assert_eq!([host.read("kubeadm"), host.read("kubelet")], ["new", "old"]);
    }
}
