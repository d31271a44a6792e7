//! Copies of what an upgrade replaces, kept until the next upgrade.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use refit_protocol::{Request, Version};
use serde::{Deserialize, Serialize};

use crate::host::{files, selinux};
use crate::log;
use crate::packages::Set;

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
const PACKAGES: &str = "packages";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    #[serde(skip)]
    folder: PathBuf,
    /// The id of the update.
    update: String,
    kubelet_version: Version,
    /// Whether the host has since reached the new version or gone back. Until then it
    /// may be a mix of both, and a retry must not save that over the real old state.
    settled: bool,
    files: Vec<Saved>,
    #[serde(default)]
    absent_checkpoints: Vec<PathBuf>,
    /// What the agent itself puts on a host that lacked it.
    #[serde(default)]
    added: Vec<PathBuf>,
    #[serde(default)]
    packages: Option<Set>,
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

/// The files that an upgrade may write.
pub struct Contents {
    /// One that is new stays at a restore: kubeadm v1.34 moves the CRI socket from the Node to
    /// `instance-config.yaml`, and cannot be run again without it.
    pub kubernetes: Vec<PathBuf>,
    pub checkpoints: Vec<PathBuf>,
    /// One that is new goes at a restore.
    pub others: Vec<PathBuf>,
}

/// What a restore does with the kubelet's record of its pods' CPUs, memory and devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    /// The pods are still those that the saved ones describe.
    PutBack,
    /// The node is drained, and the old kubelet starts its record anew.
    Remove,
    /// Other pods run by now, and must keep what they hold.
    Leave,
}

impl Backup {
    pub fn load(folder: &Path) -> Option<Self> {
        let text = files::read_if_present(&folder.join(INDEX)).ok()??;
        Some(Self { folder: folder.to_owned(), ..serde_json::from_str(&text).ok()? })
    }

    /// Saves those of the files that exist, unless an unfinished attempt from the same version already has.
    pub fn ensure(folder: &Path, request: &Request, contents: &Contents) -> Result<Self> {
        let mut backup = match Self::load(folder) {
            Some(earlier) if earlier.still_serves(request) => earlier,
            // Half a backup would only keep a full disk full.
            _ => Self::begin(folder, &request.from, contents).inspect_err(|_| drop(files::remove(folder)))?,
        };
        // An attempt at a patch upgrade saved none.
        if backup.absent_checkpoints.is_empty() && !backup.files.iter().any(|file| file.is_checkpoint) {
            backup.add_checkpoints(&contents.checkpoints)?;
        }
        for path in &contents.others {
            if backup.added.contains(path) || backup.holds(path) {
                continue;
            }
            if path.exists() {
                backup.add(path, false)?;
            } else {
                backup.added.push(path.clone());
            }
        }
        backup.update.clone_from(&request.id);
        backup.save()?;
        Ok(backup)
    }

    /// Adds the packages that are installed now, and edits to their `units`, unless an unfinished attempt
    /// already has.
    pub fn keep_packages(mut self, installed: &Set, folder: &Path, units: &[PathBuf]) -> Result<()> {
        if self.packages.is_some() {
            return Ok(());
        }
        let packages = installed.with_holds()?;
        ensure!(packages.is_installed(), "the node's packages have changed since they were staged; retry");
        packages.copy(folder, &self.folder.join(PACKAGES))?;
        for path in packages.edited_among(units)? {
            self.add(&path, false)?;
        }
        Self { packages: Some(packages), ..self }.save()
    }

    pub fn packages(&self) -> Option<&Set> {
        self.packages.as_ref()
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.path == path)
    }

    pub fn is_of(&self, request: &Request) -> bool {
        self.kubelet_version.is_same_release(&request.from) && self.update == request.id
    }

    /// Whether every copy is whole, so that a restore will not stop halfway.
    pub fn verify(&self) -> Result<()> {
        for file in self.files.iter().filter(|file| !file.is_checkpoint) {
            let copy = self.folder.join(&file.copy);
            ensure!(files::has_sha256(&copy, &file.sha256), "{} is missing or damaged", copy.display());
        }
        self.packages().map_or(Ok(()), |packages| packages.verify(&self.folder.join(PACKAGES)))
    }

    pub fn matches_host(&self) -> bool {
        self.files.iter().all(|file| file.is_checkpoint || files::has_sha256(&file.path, &file.sha256))
            && !self.added.iter().any(|path| path.exists())
            && self.packages().is_none_or(Set::is_installed)
    }

    pub fn restore_packages(&self) -> Result<()> {
        self.packages().map_or(Ok(()), |packages| packages.install(&self.folder.join(PACKAGES)))
    }

    /// Puts back every file that it can, and returns the first error.
    pub fn restore(&self, checkpoints: Checkpoints) -> Result<()> {
        let (mut put_back, mut removed) = (Vec::new(), Vec::from_iter(&self.added));
        for file in &self.files {
            match (file.is_checkpoint, checkpoints) {
                (false, _) | (true, Checkpoints::PutBack) => put_back.push(file),
                (true, Checkpoints::Remove) => removed.push(&file.path),
                (true, Checkpoints::Leave) => {}
            }
        }
        if checkpoints != Checkpoints::Leave {
            removed.extend(&self.absent_checkpoints);
        }
        let mut results: Vec<_> = put_back.into_iter().map(|file| self.put_back(file)).collect();
        results
            .extend(removed.into_iter().map(|path| files::remove_unfinished(path).and(files::remove(path))));
        results.into_iter().collect()
    }

    pub fn restore_only(&self, paths: &[&Path]) -> Result<()> {
        self.files.iter().filter(|file| paths.contains(&&*file.path)).try_for_each(|file| self.put_back(file))
    }

    pub fn settle(self) -> Result<()> {
        Self { settled: true, ..self }.save()
    }

    /// From now on the host may be a mix of both versions again.
    pub fn unsettle(self) -> Result<()> {
        Self { settled: false, ..self }.save()
    }

    /// A host that was put back by hand is whole again, though nothing settled its backup.
    fn still_serves(&self, request: &Request) -> bool {
        !self.settled
            && self.kubelet_version == request.from
            && (self.update == request.id || !self.matches_host())
    }

    fn begin(folder: &Path, running: &Version, contents: &Contents) -> Result<Self> {
        log(format_args!("backing up {running} to {}", folder.display()));
        files::remove(&folder.join(INDEX))?;
        files::remove(folder)?;
        files::create_private_folder(folder)?;
        let mut backup = Self {
            folder: folder.to_owned(),
            update: String::new(),
            kubelet_version: running.clone(),
            settled: false,
            files: Vec::new(),
            absent_checkpoints: Vec::new(),
            added: Vec::new(),
            packages: None,
        };
        for path in contents.kubernetes.iter().filter(|path| path.exists()) {
            backup.add(path, false)?;
        }
        backup.add_checkpoints(&contents.checkpoints)?;
        Ok(backup)
    }

    fn add_checkpoints(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            if path.exists() {
                self.add(path, true)?;
            } else {
                self.absent_checkpoints.push(path.clone());
            }
        }
        Ok(())
    }

    fn add(&mut self, named: &Path, is_checkpoint: bool) -> Result<()> {
        let path = named.canonicalize()?;
        let mut copy = named.file_name().unwrap_or_default().display().to_string();
        if [INDEX, PACKAGES].contains(&&*copy) || self.files.iter().any(|file| file.copy == copy) {
            copy = format!("{copy}.{}", self.files.len());
        }
        // The old kubeadm is still asked how it wrote the add-ons.
        let mode = files::mode(&path)?;
        let sha256 =
            files::install(files::open(&path)?, &self.folder.join(&copy), 0o600 | (mode & 0o100), None)?;
        self.files.push(Saved { path, copy, mode, sha256, is_checkpoint });
        Ok(())
    }

    fn put_back(&self, file: &Saved) -> Result<()> {
        if files::has_sha256(&file.path, &file.sha256) {
            return files::remove_unfinished(&file.path);
        }
        log(format_args!("restoring {}", file.path.display()));
        let copy = self.folder.join(&file.copy);
        let install =
            || files::install(files::open(&copy)?, &file.path, file.mode, Some(&file.sha256)).map(drop);
        match install() {
            // The file that is in the way makes room. If this is cut short, the restore runs again.
            Err(error) if files::is_disk_full(&error) && files::has_sha256(&copy, &file.sha256) => {
                files::remove(&file.path)
                    .and_then(|()| install())
                    .and_then(|()| selinux::label_by_policy(&file.path))
            }
            installed => installed,
        }
    }

    fn save(&self) -> Result<()> {
        files::write(&self.folder.join(INDEX), &serde_json::to_vec_pretty(self)?, 0o600)
    }
}

#[cfg(test)]
mod tests;
