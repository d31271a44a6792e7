//! Updates of the operating system, through apt or dnf.
//!
//! They are found and downloaded with private copies of the package lists, so that staging leaves the host's own
//! routine as it is.

mod apt;
mod dnf;

use std::path::Path;

use anyhow::{Context, Result, bail};
use refit_protocol::{Due, OsUpdates, Request, Step, Version, releases, shortened};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::host::{command, files, version};
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::packages::{Manager, Shop};
use crate::runtime::Containerd;
use crate::state::State;
use crate::{log, reboot};

/// Only an upgrade moves these, whether the host holds them or not.
const OF_KUBERNETES: [&str; 5] = ["cri-tools", "kubeadm", "kubectl", "kubelet", "kubernetes-cni"];
const OF_RUNTIME: [&str; 6] = ["containerd", "containerd.io", "cri-o", "crun", "docker-ce", "runc"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    name: String,
    version: String,
    /// False for a package that an update brings along, such as a new kernel.
    is_installed: bool,
    is_security: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    manager: Manager,
    /// The packages that must not move.
    kept: Vec<String>,
    updates: Vec<Update>,
}

/// What differs between the managers.
trait Updater {
    /// Fetches the package lists. Returns why they may be incomplete, if they may.
    fn refresh(&self, shop: &mut Shop) -> Result<Option<String>>;
    fn pending(&self, shop: &Shop, kept: &[String], which: OsUpdates) -> Result<Pending>;
    fn download(&self, shop: &Shop, staged: &Staged) -> Result<()>;
    /// Keeps edited configuration files, waits for a busy lock, and finishes what was cut short.
    fn install(&self, shop: &Shop, staged: &Staged) -> Result<()>;
}

#[derive(Default)]
struct Pending {
    updates: Vec<Update>,
    /// The packages that have an update which the manager will not install.
    stuck: Vec<String>,
}

pub struct Found {
    pub staged: Staged,
    /// Why more may be pending.
    pub doubt: Option<String>,
    /// Why some updates have to wait.
    pub held_back: Vec<String>,
}

/// Downloads them too, unless the request is only a check.
pub fn find(state: &State, request: &Request, kubelet: &Kubelet, which: OsUpdates) -> Result<Found> {
    let has = |program| command::find(program).is_some();
    // Either may be installed beside the other, only to build images.
    let is_set_up =
        |manager: Manager| anyhow::Ok(manager.tool().repository_files()?.iter().any(|it| it.exists()));
    let manager = if has("apt-get") && is_set_up(Manager::Apt)? {
        Manager::Apt
    } else if has("dnf") && is_set_up(Manager::Dnf)? {
        Manager::Dnf
    } else {
        bail!("the node has no repository of apt or dnf; add one, or update the node with its own tool");
    };
    let (tool, mut shop) =
        (updater(manager), Shop::new(&state.os_updates(), &Route::of(&request.host.network)?)?);
    let doubt = tool.refresh(&mut shop)?;

    let mut kept = with_owners(&OF_KUBERNETES, kubelet.binaries()?.values().map(AsRef::as_ref))?;
    let mut pending = tool.pending(&shop, &kept, which)?;
    let containerd = Containerd::inspect().ok().map(|it| it.program);
    let runtime = with_owners(&OF_RUNTIME, containerd.as_deref())?;
    let installed = containerd.and_then(|program| version::of_runtime(&program).ok()?);
    let why_held = |update: &Update| {
        if !request.will_be_drained {
            return Some(format!("{} is updated only on a drained node", update.name));
        }
        let step = releases::containerd_step(installed.as_ref()?, &update.containerd_release()?)?;
        Some(format!(
            "{} stays, since containerd does not support the jump to {}; install a {step} release first",
            update.name, update.version
        ))
    };
    let mut held_back: Vec<_> =
        pending.updates.iter().filter(|it| runtime.contains(&it.name)).filter_map(why_held).collect();
    if !held_back.is_empty() {
        kept.extend(runtime);
        pending = tool.pending(&shop, &kept, which)?;
    }
    if let Some(first) = pending.stuck.first() {
        held_back.push(format!(
            "apt keeps back the update of {}, for a hold or for what it needs; \
             `apt-get install --simulate {first}` on the node says more",
            shortened(&pending.stuck.join(", "), 200)
        ));
    }

    let staged = Staged { manager, kept, updates: pending.updates };
    if request.step == Step::Stage && !staged.updates.is_empty() {
        tool.download(&shop, &staged).context("cannot download the OS updates")?;
    }
    Ok(Found { staged, doubt, held_back })
}

impl Update {
    fn containerd_release(&self) -> Option<Version> {
        let without_epoch =
            self.version.rsplit(':').next().filter(|_| self.name.starts_with("containerd"))?;
        without_epoch.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
    }
}

impl Staged {
    pub fn describe(&self, due: &mut Due) {
        let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
        due.os_updates = count(self.updates.len());
        due.security_updates = count(self.updates.iter().filter(|update| update.is_security).count());
        due.packages = self.updates.iter().map(|it| format!("{} {}", it.name, it.version)).collect();
    }

    /// Safe to run again, from any point.
    pub fn install(&self, state: &State, request: &Request) -> Result<(), Failure> {
        let shop = Shop::new(&state.os_updates(), &Route::of(&request.host.network)?)?;
        for Update { name, version, .. } in &self.updates {
            log(format_args!("installing {name} {version}"));
        }
        // Debian leaves this mark only if unattended-upgrades is installed.
        if self.updates.iter().any(|update| update.name.starts_with("linux-image-")) {
            reboot::require()?;
        }
        updater(self.manager).install(&shop, self)?;
        Ok(files::sync_disk_of(Path::new("/usr"))?)
    }

    /// Whether any of the updates has reached the host, whole or in part.
    pub fn has_begun(&self) -> bool {
        self.updates.iter().any(|update| match self.manager.tool().installed(&update.name) {
            Ok(installed) => installed.is_some_and(|it| !it.is_whole || it.version == update.version),
            Err(_) => true,
        })
    }

    /// Those to ask the manager for. It adds what they need.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.updates.iter().filter(|update| update.is_installed).map(|update| &*update.name)
    }
}

fn updater(manager: Manager) -> &'static dyn Updater {
    match manager {
        Manager::Apt => &apt::Apt,
        Manager::Dnf => &dnf::Dnf,
    }
}

fn with_owners<'a>(names: &[&str], programs: impl IntoIterator<Item = &'a Path>) -> Result<Vec<String>> {
    let mut names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
    for program in programs {
        names.extend(Manager::owning(program)?.map(|(_, name)| name));
    }
    names.sort();
    names.dedup();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_release_is_read_from_each_vendors_package() {
        let of = |name: &str, version: &str| {
            let update =
                Update { name: name.into(), version: version.into(), is_installed: true, is_security: false };
            update.containerd_release().map(|it| it.to_string())
        };
        for version in ["2.1.5-1~ubuntu.24.04~noble", "1:2.1.5-3.1.el9", "2.1.5~ds1-1+deb13u1"] {
            assert_eq!(of("containerd.io", version).unwrap(), "v2.1.5");
        }
        assert_eq!(of("runc", "1.3.0-1"), None);
    }
}
