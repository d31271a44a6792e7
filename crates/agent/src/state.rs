//! The agent's folder on the host.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_protocol::{Binary, Component, Version};

use crate::host::files;

pub struct State {
    pub root: PathBuf,
}

impl State {
    pub fn on_host() -> Self {
        Self { root: "/var/lib/refit".into() }
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal.json")
    }

    /// The copy of this program that systemd runs.
    pub fn agent(&self) -> PathBuf {
        self.root.join("refit-agent")
    }

    pub fn staging(&self) -> PathBuf {
        self.root.join("staged")
    }

    pub fn staged(&self, binary: Binary) -> PathBuf {
        self.staging().join(binary.name())
    }

    pub fn staged_programs(&self, component: Component) -> PathBuf {
        self.staging().join(component.name())
    }

    pub fn new_packages(&self) -> PathBuf {
        self.staging().join("new-packages")
    }

    pub fn old_packages(&self) -> PathBuf {
        self.staging().join("old-packages")
    }

    /// For what is needed only while staging.
    pub fn scratch(&self) -> PathBuf {
        self.staging().join("scratch")
    }

    /// What the staged upgrade will do to the files that kubeadm writes.
    pub fn edits(&self) -> PathBuf {
        self.staging().join("edits")
    }

    /// What a control plane needs until its restart is over, even on the way back.
    pub fn restart(&self) -> PathBuf {
        self.root.join("restart")
    }

    /// The manifests that are about to replace the host's.
    /// Apart from what else is staged, since they are installed by a later step.
    pub fn os_updates(&self) -> PathBuf {
        self.root.join("os-updates")
    }

    pub fn next_manifests(&self) -> PathBuf {
        self.restart().join("manifests")
    }

    pub fn old_credentials(&self) -> PathBuf {
        self.restart().join("credentials")
    }

    pub fn census(&self) -> PathBuf {
        self.restart().join("census.json")
    }

    /// Where a release on the way to the target is staged.
    pub fn passing(&self, release: &Version) -> Self {
        Self { root: self.staging().join(release.to_string()) }
    }

    /// The records of what kubeadm wrote.
    pub fn written(&self) -> PathBuf {
        self.root.join("written")
    }

    pub fn backup(&self) -> PathBuf {
        self.root.join("backup")
    }

    /// On a host that has no kubectl, a rollback reads its Node with this one.
    pub fn spare_kubectl(&self) -> PathBuf {
        self.backup().join("spare-kubectl")
    }

    pub fn previous_kube_vip(&self) -> PathBuf {
        self.root.join("kube-vip.previous")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.root.join("etcd")
    }

    /// Where a check stages, apart from any update.
    pub fn check(&self) -> PathBuf {
        self.root.join("check")
    }

    pub fn suggested_patches(&self) -> PathBuf {
        self.root.join("suggested-patches")
    }

    fn lock_file(&self) -> PathBuf {
        self.root.join("lock")
    }

    /// Whether the agent made this entry of its folder.
    pub fn owns(&self, entry: &Path) -> bool {
        let own = [
            self.journal(),
            self.agent(),
            self.staging(),
            self.restart(),
            self.os_updates(),
            self.backup(),
            self.previous_kube_vip(),
            self.snapshots(),
            self.check(),
            self.suggested_patches(),
            self.written(),
            self.lock_file(),
        ];
        own.iter().any(|path| path == entry) || files::is_unfinished(entry)
    }

    /// Keeps other agents waiting until the file is dropped. It covers opening and closing work, and also
    /// staging and the checks before a step, so the wait can take many minutes.
    pub fn lock(&self) -> Result<File> {
        files::create_private_folder(&self.root)?;
        let path = self.lock_file();
        let file = File::create(&path).with_context(|| format!("cannot open {}", path.display()))?;
        file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(file)
    }
}
