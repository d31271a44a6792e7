//! Downloads the packages of both versions, and takes the binaries out of the new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use refit_protocol::{Binary, Channel, Request, Version};

use super::check::{Check, Findings};
use super::folder::Folder;
use crate::host::{archive, files, manifests};
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::packages::{Manager, Package, PackageFile, Set, Shop, Tool, release_of};
use crate::staged::Packages;
use crate::state::State;

const WITHOUT_PACKAGES: &str = "or hold the packages and pass --packages never";

/// These share Kubernetes' repository, so a routine upgrade would move them once that has moved.
const COMPANIONS: [&str; 2] = ["cri-tools", "kubernetes-cni"];

/// How many minor versions back an installed package is looked for, beside those that are likely.
const EARLIER_MINORS: u64 = 6;

/// The host's manager, and the package of each binary that has one.
pub struct Owners {
    manager: Manager,
    packages: BTreeMap<Binary, String>,
}

impl Owners {
    /// The newest release of that minor version that has a kubelet.
    pub fn newest_release(&self, shop: &mut Shop, minor: &Version) -> Result<Option<Version>> {
        let tool = self.manager.tool();
        shop.turn_to(tool, minor)?;
        let offered = tool.versions(shop, self.name_of(Binary::Kubelet))?;
        let newest = newest_release(&offered, minor);
        match shop.refusal() {
            Some(refusal) if newest.is_none() => bail!("{refusal}"),
            _ => Ok(newest),
        }
    }

    fn name_of(&self, binary: Binary) -> &str {
        self.packages.get(&binary).map_or(binary.name(), String::as_str)
    }

    fn find(&self, shop: &Shop, binary: Binary, version: &Version) -> Result<Package> {
        let (name, release) = (self.name_of(binary), release_of(version));
        self.manager.tool().find(shop, name, &release)?.with_context(|| {
            if let Some(refusal) = shop.refusal() {
                return refusal.to_owned();
            }
            let excuse = shop.excuse();
            format!(
                "the node's package repositories have no {name} {release}{excuse}; add it, {WITHOUT_PACKAGES}"
            )
        })
    }
}

/// Among versions as a package manager writes them. A release candidate has a `~`, and does not count.
fn newest_release(offered: &[String], minor: &Version) -> Option<Version> {
    let release = |version: &String| version.rsplit(':').next()?.split(['-', '+']).next()?.parse().ok();
    offered.iter().filter_map(release).filter(|it| Channel::of(minor).holds(it)).max_by(Version::cmp_release)
}

/// `None` if the binaries are to be replaced as files.
pub fn choose(
    request: &Request,
    binaries: &BTreeMap<Binary, PathBuf>,
    findings: &mut Findings,
) -> Result<Option<Owners>> {
    let mut owners = None;
    for (&binary, path) in binaries {
        if let Some((manager, name)) = Manager::owning(path)? {
            owners.get_or_insert(Owners { manager, packages: BTreeMap::new() }).packages.insert(binary, name);
        }
    }
    let is_packaged = owners.as_ref().is_some_and(|owners| owners.packages.contains_key(&Binary::Kubelet));
    if is_packaged && request.host.packages.applies(&request.source) {
        return Ok(owners);
    }
    let alternative = if is_packaged { ", or pass --packages always" } else { "" };
    let problems = unheld(binaries.values())?.into_iter().map(|problem| problem + alternative);
    findings.add(Check::Packages, problems);
    Ok(None)
}

/// One sentence for each package whose next routine upgrade would overwrite one of these files.
pub fn unheld<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<String>> {
    let (mut problems, mut seen) = (Vec::new(), BTreeSet::new());
    for path in paths {
        if let Some((manager, name)) = Manager::owning(path)?
            && seen.insert(name.clone())
            && !manager.tool().is_held(&name)?
        {
            let (path, fix) = (path.display(), manager.tool().how_to_hold(&name));
            problems.push(format!(
                "{path} belongs to the package {name}, whose next upgrade would undo Refit's; {fix}"
            ));
        }
    }
    Ok(problems)
}

/// kubeadm's packages do not mark the kubelet's unit and its drop-in as configuration.
pub fn overwritten_edits(installed: &Set, kubelet: &Kubelet) -> Result<Vec<String>> {
    let problem = |path: &PathBuf| {
        format!(
            "{} has been edited, and its new package would overwrite it; move the edits to a file in \
             /etc/systemd/system/kubelet.service.d, and undo them here",
            path.display()
        )
    };
    Ok(installed.edited_among(&kubelet.unit_files)?.iter().map(problem).collect())
}

/// Also returns a folder with the binaries, so that they are verified and checked like any others.
pub fn fetch(
    state: &State,
    request: &Request,
    owners: &Owners,
    route: &Route,
    findings: &mut Findings,
) -> Result<(Packages, Folder)> {
    let (manager, tool) = (owners.manager, owners.manager.tool());
    let [shop_folder, spare, programs] = ["shop", "spare", "programs"].map(|name| state.scratch().join(name));
    let mut shop = Shop::new(&shop_folder, route)?;
    shop.turn_to(tool, &request.target)?;
    let (mut wanted, mut only_for_checks) = (Vec::new(), Vec::new());
    for binary in Binary::ALL {
        let (name, package) = (owners.name_of(binary), owners.find(&shop, binary, &request.target)?);
        if !owners.packages.contains_key(&binary) || !request.replaces(binary) {
            only_for_checks.push(package);
        } else if !wanted.contains(&package) {
            if !tool.is_held(name)? {
                findings.add(Check::Packages, tool.objection(&shop, &package)?);
            }
            wanted.push(package);
        }
    }
    for name in COMPANIONS {
        if request.replaces(Binary::Kubelet) && tool.installed(name)?.is_some() && !tool.is_held(name)? {
            wanted.extend(tool.successor(&shop, name)?);
        }
    }
    let new = download(tool, &shop, &wanted, true, &state.new_packages())?;
    download(tool, &shop, &only_for_checks, false, &spare)?;
    for file in [files::within(&spare)?, files::within(&state.new_packages())?].concat() {
        archive::unpack_programs(tool.contents(&file)?, &programs)?;
    }

    let (mut installed, mut absent) = (Vec::new(), Vec::new());
    for name in new.iter().map(|file| file.package.name.clone()) {
        match tool.installed(&name)? {
            Some(found) => installed.push(Package { name, version: found.version }),
            None => absent.push(name),
        }
    }
    let keys = shop.renewals.clone();
    for path in keys.iter().map(|renewal| renewal.path.display()) {
        findings.note(format!(
            "apt refuses the repository's key in {path}; the upgrade renews it, with the same fingerprint"
        ));
    }
    let old = fetch_installed(state, request, tool, &mut shop, &installed, &new)?;
    let set = |kubernetes, present, absent, keys| Set {
        manager,
        kubernetes,
        present,
        absent,
        held: Vec::new(),
        keys,
    };
    let packages = Packages {
        // A control plane's repositories move with its static pods, ahead of a kubelet that stays.
        old: set(
            manifests::release()
                .filter(|it| it.is_older_than(&request.target))
                .unwrap_or_else(|| request.from.clone()),
            old,
            absent,
            Vec::new(),
        ),
        new: set(request.target.clone(), new, Vec::new(), keys),
    };
    Ok((packages, Folder::open(&programs, "the packages".into())?))
}

/// A folder with these binaries of a release whose packages are not to be installed.
pub fn unpack(
    state: &State,
    version: &Version,
    owners: &Owners,
    route: &Route,
    binaries: &[Binary],
) -> Result<Folder> {
    let tool = owners.manager.tool();
    let [shop_folder, spare, programs] = ["shop", "spare", "programs"].map(|name| state.scratch().join(name));
    let mut shop = Shop::new(&shop_folder, route)?;
    shop.turn_to(tool, version)?;
    let packages: Result<Vec<_>> =
        binaries.iter().map(|&binary| owners.find(&shop, binary, version)).collect();
    download(tool, &shop, &packages?, false, &spare)?;
    for file in files::within(&spare)? {
        archive::unpack_programs(tool.contents(&file)?, &programs)?;
    }
    Folder::open(&programs, "the packages".into())
}

/// A restore must not need the network.
fn fetch_installed(
    state: &State,
    request: &Request,
    tool: &dyn Tool,
    shop: &mut Shop,
    installed: &[Package],
    new: &[PackageFile],
) -> Result<Vec<PackageFile>> {
    // An attempt that broke off may have installed some of the new ones. Its backup has the old.
    let outgoing = installed.iter().filter(|package| !new.iter().any(|file| file.package == **package));
    let outgoing: Vec<_> = outgoing.cloned().collect();
    let (mut missing, folder) = (outgoing.clone(), state.old_packages());
    files::create_private_folder(&folder)?;
    let mut first_error = None;
    for minor in minors_to_search(&request.from, &missing) {
        if missing.is_empty() {
            break;
        }
        shop.turn_to(tool, &Version::new(request.from.major(), minor, 0))?;
        missing.retain(|package| {
            let Err(error) = tool.download(shop, std::slice::from_ref(package), false, &folder) else {
                return false;
            };
            first_error.get_or_insert_with(|| format!("{error:#}{}", shop.excuse()));
            true
        });
    }
    if !missing.is_empty() {
        let names: Vec<_> = missing.iter().map(|it| format!("{} {}", it.name, it.version)).collect();
        bail!(
            "a restore needs the installed {}, which cannot be downloaded ({}); keep them in the repository, \
             {WITHOUT_PACKAGES}",
            names.join(" and "),
            first_error.unwrap_or_default()
        );
    }
    downloaded(tool, &outgoing, &folder)
}

/// Each minor version has a repository of its own, and upgrades by hand leave some packages behind.
fn minors_to_search(running: &Version, packages: &[Package]) -> Vec<u64> {
    let own = packages.iter().filter_map(|package| package.version.split('.').nth(1)?.parse().ok());
    let earlier = (running.minor().saturating_sub(EARLIER_MINORS)..running.minor()).rev();
    let mut seen = BTreeSet::new();
    std::iter::once(running.minor()).chain(own).chain(earlier).filter(|minor| seen.insert(*minor)).collect()
}

fn download(
    tool: &dyn Tool,
    shop: &Shop,
    packages: &[Package],
    needs: bool,
    folder: &Path,
) -> Result<Vec<PackageFile>> {
    files::create_private_folder(folder)?;
    if !packages.is_empty() {
        tool.download(shop, packages, needs, folder)?;
    }
    downloaded(tool, packages, folder)
}

/// All that is in the folder, which must include these.
fn downloaded(tool: &dyn Tool, packages: &[Package], folder: &Path) -> Result<Vec<PackageFile>> {
    let found = PackageFile::all_in(folder, tool)?;
    for Package { name, version } in packages {
        let is_there =
            found.iter().any(|file| file.package.name == *name && file.package.version == *version);
        anyhow::ensure!(is_there, "{name} {version} was not downloaded");
    }
    for file in &found {
        files::sync(&folder.join(&file.file))?;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_is_of_its_minor_and_no_candidate() {
        let offered =
            ["1.33.9-1.1", "1:1.33.10-150500.1.1", "1.33.11~rc.0-1", "1.34.0-1.1", "x"].map(String::from);
        assert_eq!(newest_release(&offered, &Version::new(1, 33, 0)), Some(Version::new(1, 33, 10)));
        assert_eq!(newest_release(&offered, &Version::new(1, 35, 0)), None);
    }

    #[test]
    fn an_installed_package_is_sought_where_it_came_from() {
        let packages =
            ["1.33.4-1.1", "1.24.2-1.1"].map(|version| Package { name: "a".into(), version: version.into() });
        assert_eq!(minors_to_search(&Version::new(1, 33, 4), &packages), [33, 24, 32, 31, 30, 29, 28, 27]);
    }
}
