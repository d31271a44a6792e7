//! What an update has staged beside Kubernetes' three binaries.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use refit_protocol::{Binary, Component, Version};
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::packages::Set;
use crate::state::State;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub packages: Option<Packages>,
    pub programs: Vec<Program>,
    /// The kubeadm of each minor version that a worker skips, oldest first.
    pub passing: Vec<PassingKubeadm>,
    /// What a host whose version stays is to get.
    pub due: refit_protocol::Due,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassingKubeadm {
    pub version: Version,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packages {
    pub old: Set,
    pub new: Set,
}

/// One of containerd's programs, or a CNI plugin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub component: Component,
    pub name: String,
    pub destination: PathBuf,
    pub sha256: String,
}

impl Program {
    pub fn staged(&self, state: &State) -> PathBuf {
        state.staged_programs(self.component).join(&self.name)
    }
}

impl Extras {
    pub fn verify(&self, state: &State) -> Result<()> {
        for program in &self.programs {
            ensure!(
                files::has_sha256(&program.staged(state), &program.sha256),
                "{} has changed",
                program.name
            );
        }
        for PassingKubeadm { version, sha256 } in &self.passing {
            let kubeadm = state.passing(version).staged(Binary::Kubeadm);
            ensure!(files::has_sha256(&kubeadm, sha256), "kubeadm {version} has changed");
        }
        self.packages.as_ref().map_or(Ok(()), |Packages { old, new }| {
            old.verify(&state.old_packages()).and(new.verify(&state.new_packages()))
        })
    }

    /// Such as ` as packages, with containerd`, to follow a verb.
    pub fn summary(&self) -> String {
        let changes = |component: &Component| self.programs.iter().any(|it| it.component == *component);
        let components: Vec<_> = Component::ALL.into_iter().filter(changes).map(Component::name).collect();
        let how = if self.packages.is_some() { " as packages" } else { "" };
        if components.is_empty() {
            how.to_owned()
        } else {
            format!("{how}, with {}", components.join(" and "))
        }
    }
}
