//! apt and dnf.
//!
//! Staging downloads the new packages and the old ones. From then on either [`Set`] can be installed
//! with no network, and going back is the same operation as going forwards.

pub mod apt;
mod dnf;
mod keyring;
mod repositories;
mod shop;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_protocol::Version;
use serde::{Deserialize, Serialize};

use keyring::Renewal;
use shop::Complaint;
pub use shop::Shop;

use crate::host::{command, files};
use crate::log;

/// Killing a package manager at work would break the host. Refit gives up waiting for it much sooner.
pub const LONGEST_TRANSACTION: std::time::Duration = std::time::Duration::from_hours(12);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Apt,
    Dnf,
}

/// A package's name and its exact version, as its manager writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Installed {
    pub version: String,
    /// False after an installation was cut short.
    pub is_whole: bool,
}

/// What differs between the managers.
pub trait Tool {
    fn owner(&self, path: &Path) -> Result<Option<String>>;
    fn installed(&self, name: &str) -> Result<Option<Installed>>;
    /// Checks the package's files against its database, and lists those that differ as `rpm --verify` does.
    fn differences(&self, name: &str) -> Result<String>;
    /// Whether the host's routine upgrades leave the package alone.
    fn is_held(&self, name: &str) -> Result<bool>;
    fn how_to_hold(&self, name: &str) -> String;
    fn repository_files(&self) -> Result<Vec<PathBuf>>;

    /// The content of a repository's file for a [`Shop`], without what would hide packages there.
    fn for_shop(&self, repository: &str) -> String {
        repository.to_owned()
    }
    /// Returns the manager's complaint, if any. It matters only if a package is then missing.
    fn refresh(&self, shop: &mut Shop) -> Result<Option<Complaint>>;
    /// The newest packaging of a release, such as `1.34.3`.
    fn find(&self, shop: &Shop, name: &str, release: &str) -> Result<Option<Package>>;
    /// Every version of the package that the shop offers.
    fn versions(&self, shop: &Shop, name: &str) -> Result<Vec<String>>;
    /// What a routine upgrade from this shop would replace the installed package with.
    fn successor(&self, shop: &Shop, name: &str) -> Result<Option<Package>>;
    /// A setting of the host's that would move the package away from this version again.
    fn objection(&self, _shop: &Shop, _package: &Package) -> Result<Option<String>> {
        Ok(None)
    }
    /// Verifies as the host's settings demand. With `needs`, adds what the host lacks to install them.
    fn download(&self, shop: &Shop, packages: &[Package], needs: bool, folder: &Path) -> Result<()>;
    fn identify(&self, file: &Path) -> Result<Package>;
    /// The package's files as a tar archive.
    fn contents(&self, file: &Path) -> Result<File>;

    /// Uses no network, keeps edited configuration files, and finishes what was cut short.
    fn install(&self, files: &[PathBuf]) -> Result<()>;
    /// In one transaction, since they may need each other.
    fn remove(&self, names: &[&str]) -> Result<()>;
    /// Holds a package that was held, at this version.
    fn hold_again(&self, package: &Package) -> Result<()>;
}

impl Manager {
    pub fn tool(self) -> &'static dyn Tool {
        match self {
            Self::Apt => &apt::Apt,
            Self::Dnf => &dnf::Dnf,
        }
    }

    /// The package that a file belongs to, if any.
    pub fn owning(path: &Path) -> Result<Option<(Self, String)>> {
        for (manager, program) in [(Self::Apt, "dpkg-query"), (Self::Dnf, "rpm")] {
            if command::find(program).is_some()
                && let Some(name) = manager.tool().owner(path)?
            {
                return Ok(Some((manager, name)));
            }
        }
        Ok(None)
    }
}

/// The state of a host's Kubernetes packages at one version. Its files lie in a folder of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Set {
    pub manager: Manager,
    pub kubernetes: Version,
    pub present: Vec<PackageFile>,
    /// What only the other version needs.
    pub absent: Vec<String>,
    /// Installing ends a hold, so a restart in between would forget it.
    pub held: Vec<String>,
    /// Without them the host's own package manager refuses the repository.
    #[serde(default)]
    pub keys: Vec<Renewal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageFile {
    #[serde(flatten)]
    pub package: Package,
    pub file: String,
    pub sha256: String,
}

impl PackageFile {
    pub fn all_in(folder: &Path, tool: &dyn Tool) -> Result<Vec<Self>> {
        let read = |path: &PathBuf| {
            let file = path.file_name().unwrap_or_default().display().to_string();
            Ok(Self { package: tool.identify(path)?, file, sha256: files::sha256(path)? })
        };
        files::within(folder)?.iter().map(read).collect()
    }
}

impl Set {
    /// With the holds that the host has now added.
    pub fn with_holds(&self) -> Result<Self> {
        let mut set = self.clone();
        for Package { name, .. } in self.packages() {
            if !set.held.contains(name) && self.manager.tool().is_held(name)? {
                set.held.push(name.clone());
            }
        }
        Ok(set)
    }

    pub fn verify(&self, folder: &Path) -> Result<()> {
        for PackageFile { file, sha256, .. } in &self.present {
            let path = folder.join(file);
            ensure!(files::has_sha256(&path, sha256), "{} is missing or damaged", path.display());
        }
        Ok(())
    }

    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        files::create_private_folder(to)?;
        for PackageFile { file, sha256, .. } in &self.present {
            files::install(files::open(&from.join(file))?, &to.join(file), 0o600, Some(sha256))?;
        }
        Ok(())
    }

    /// Those of the files that have been edited, and that installing another version would overwrite.
    pub fn edited_among(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let (tool, mut edited) = (self.manager.tool(), Vec::new());
        for path in paths.iter().filter_map(|path| path.canonicalize().ok()) {
            let Some(name) = tool.owner(&path)? else { continue };
            let is_this_one = |listed: &str| Path::new(listed).canonicalize().is_ok_and(|real| real == path);
            if self.packages().any(|package| package.name == name)
                && edited_in(&tool.differences(&name)?).any(is_this_one)
            {
                edited.push(path);
            }
        }
        Ok(edited)
    }

    pub fn is_installed(&self) -> bool {
        let tool = self.manager.tool();
        self.packages().all(|package| has(tool, package))
            && self.absent.iter().all(|name| matches!(tool.installed(name), Ok(None)))
            && self.held.iter().all(|name| tool.is_held(name).unwrap_or(false))
    }

    /// Safe to run again, from any point.
    pub fn install(&self, folder: &Path) -> Result<()> {
        let tool = self.manager.tool();
        self.with_holds()?.change_packages(tool, folder)?;
        for (path, text) in repositories::moved_to(&repositories::read(tool)?, &self.kubernetes) {
            log(format_args!("pointing {} at the packages of {}", path.display(), self.kubernetes));
            files::rewrite(&path, &text)?;
        }
        // The packages were verified at staging, so the upgrade does not rest on this.
        if let Err(error) = self.keys.iter().try_for_each(Renewal::install) {
            log(format_args!("{error:#}"));
        }
        // The journal is about to say that all this is on the disk.
        rustix::fs::syncfs(files::open(Path::new("/usr"))?).context("cannot sync /usr")
    }

    fn change_packages(&self, tool: &dyn Tool, folder: &Path) -> Result<()> {
        let installed = self.install_missing(tool, folder);
        // Even after a failure: a hold that is lost lets the host's next routine upgrade in.
        installed.and(self.hold_again(tool))?;
        let mut surplus = Vec::new();
        for name in &self.absent {
            surplus.extend(tool.installed(name)?.map(|_| name.as_str()));
        }
        if surplus.is_empty() { Ok(()) } else { tool.remove(&surplus) }
    }

    /// At the version that the host has, which after a failure is not this set's.
    fn hold_again(&self, tool: &dyn Tool) -> Result<()> {
        for Package { name, .. } in self.packages().filter(|package| self.held.contains(&package.name)) {
            if let Some(Installed { version, .. }) = tool.installed(name)? {
                tool.hold_again(&Package { name: name.clone(), version })
                    .with_context(|| format!("cannot hold {name} again"))?;
            }
        }
        Ok(())
    }

    fn install_missing(&self, tool: &dyn Tool, folder: &Path) -> Result<()> {
        let missing: Vec<_> = self.present.iter().filter(|file| !has(tool, &file.package)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        self.verify(folder)?;
        let names: Vec<_> = missing.iter().map(|file| file.file.as_str()).collect();
        log(format_args!("installing {}", names.join(", ")));
        tool.install(&names.iter().map(|name| folder.join(name)).collect::<Vec<_>>())
    }

    fn packages(&self) -> impl Iterator<Item = &Package> {
        self.present.iter().map(|file| &file.package)
    }
}

fn has(tool: &dyn Tool, package: &Package) -> bool {
    let found = tool.installed(&package.name).ok().flatten();
    found.is_some_and(|found| found.is_whole && found.version == package.version)
}

/// The files whose content differs, but for configuration files, which an installation keeps.
fn edited_in(differences: &str) -> impl Iterator<Item = &str> {
    differences.lines().filter_map(|line| {
        let (marks, path) = line.split_at(line.find('/')?);
        (marks.get(2..3)? == "5" && !marks.ends_with(" c ")).then_some(path)
    })
}

/// A version as both managers write it before the packaging's own revision: `1.34.3`, `1.35.0~rc.1`.
pub fn release_of(version: &Version) -> String {
    version.to_string().replacen('v', "", 1).replacen('-', "~", 1)
}

#[cfg(test)]
mod tests;
