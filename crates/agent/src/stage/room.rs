//! Whether the host's disks can take the upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Component, Request, Role, Scope, Source};
use rustix::fs::{StatVfs, StatVfsMountFlags as Mount};

use super::check::{Check, Findings};
use crate::host::etcd_copies::{self, EtcdCopies};
use crate::host::{etcd, manifests};
use crate::state::State;

const MIB: u64 = 1 << 20;

/// What a part of an upgrade writes, in MiB.
struct Weight {
    /// In the agent's folder: what is fetched, and the backup.
    kept: u64,
    /// Beside the programs that it replaces.
    beside: u64,
}

const BINARIES: Weight = Weight { kept: 600, beside: 200 };
/// Both versions are fetched and the new ones unpacked. A manager writes whole packages beside the old files.
const PACKAGES: Weight = Weight { kept: 600, beside: 200 };
/// A host whose version stays keeps its binaries.
const LINKS: Weight = Weight { kept: 10, beside: 0 };
const KUBEADM: Weight = Weight { kept: 100, beside: 0 };
/// One later release at a time is fetched to be checked.
const LATER: Weight = Weight { kept: 300, beside: 0 };
const RUNTIME: Weight = Weight { kept: 500, beside: 0 };

pub fn check(
    state: &State,
    request: &Request,
    binaries: &BTreeMap<Binary, PathBuf>,
    through_packages: bool,
    findings: &mut Findings,
) {
    let Weight { kept, beside } = weight(request, through_packages);
    let homes: BTreeSet<_> = binaries.values().filter_map(|path| path.parent()).collect();
    let snapshot = if request.role == Role::Worker { 0 } else { etcd::database_size().unwrap_or_default() };
    let mut needs = vec![(state.root.as_path(), (kept * MIB).saturating_add(snapshot))];
    needs.extend(homes.into_iter().map(|home| (home, beside * MIB)));
    for (folder, _) in &needs {
        findings.add_error(Check::Disk, takes_programs(folder));
    }
    // kubeadm copies the whole of etcd's folder, with its write-ahead log.
    let copies = EtcdCopies::on_host();
    let data = manifests::flag(manifests::ETCD, "data-dir").ok().filter(|_| !request.kubeadm.skip_etcd);
    let data = data.and_then(|folder| Path::new(&folder).canonicalize().ok());
    let destination = copies.folder.ancestors().find(|folder| folder.is_dir());
    needs.extend(destination.zip(data.map(|folder| etcd_copies::size(&folder))));

    let old_copies: u64 = copies.list().iter().flatten().map(|copy| etcd_copies::size(copy)).sum();
    for (folder, needed) in by_disk(&needs, disk_of) {
        let reclaimable = if disk_of(folder) == disk_of(&copies.folder) { old_copies } else { 0 };
        findings.add_error(Check::Disk, has_room(folder, needed, reclaimable));
    }
}

/// The first folder on each disk, with what all folders there need together.
fn by_disk<'a>(needs: &[(&'a Path, u64)], disk_of: impl Fn(&Path) -> Option<u64>) -> Vec<(&'a Path, u64)> {
    let mut disks = BTreeMap::new();
    for &(folder, needed) in needs {
        let (_, sum) = disks.entry(disk_of(folder)).or_insert((folder, 0u64));
        *sum = sum.saturating_add(needed);
    }
    disks.into_values().collect()
}

fn weight(request: &Request, through_packages: bool) -> Weight {
    let image_may_bring_one = matches!(request.source, Source::Image(_)) && !request.host.keep_runtime;
    let has_runtime =
        image_may_bring_one || Component::ALL.iter().any(|it| request.host.release(*it).is_some());
    let parts = [through_packages.then_some(PACKAGES), has_runtime.then_some(RUNTIME)];
    parts
        .into_iter()
        .flatten()
        .chain(request.via.iter().map(|_| KUBEADM))
        .chain(request.later.first().map(|_| LATER))
        .fold(if request.scope == Scope::VersionStays { LINKS } else { BINARIES }, |sum, part| Weight {
            kept: sum.kept + part.kept,
            beside: sum.beside + part.beside,
        })
}

fn disk_of(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|found| found.dev())
}

fn measure(folder: &Path) -> Result<StatVfs> {
    rustix::fs::statvfs(folder).with_context(|| format!("cannot measure {}", folder.display()))
}

fn takes_programs(folder: &Path) -> Result<()> {
    let (name, flags) = (folder.display(), measure(folder)?.f_flag);
    ensure!(!flags.contains(Mount::RDONLY), "{name} is read-only, so Refit cannot replace files there");
    ensure!(!flags.contains(Mount::NOEXEC), "{name} is mounted noexec; mount it so that programs can run");
    Ok(())
}

/// `old_copies` is what kubeadm's copies of etcd take on this disk.
fn has_room(folder: &Path, needed: u64, old_copies: u64) -> Result<()> {
    let disk = measure(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let hint = match old_copies / MIB {
        0 => String::new(),
        size => format!(", as by removing kubeadm's old copies of etcd in /etc/kubernetes/tmp ({size} MiB)"),
    };
    let (name, free_mib, needed_mib) = (folder.display(), free / MIB, needed.div_ceil(MIB));
    ensure!(free >= needed, "{name} has {free_mib} MiB free and needs {needed_mib} MiB; make room{hint}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use refit_protocol::Step;

    use super::*;
    use crate::journal::tests::request;

    #[test]
    fn a_full_disk_is_measured() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        let problem = |old_copies| has_room(folder, u64::MAX, old_copies).unwrap_err().to_string();
        assert!(problem(0).contains("MiB free and needs") && problem(0).ends_with("make room"));
        assert!(problem(700 * MIB).ends_with("/etc/kubernetes/tmp (700 MiB)"));
    }

    #[test]
    fn what_goes_to_one_disk_adds_up() {
        let [own, programs, copy] = ["/var/lib/refit", "/usr/bin", "/etc/kubernetes"].map(Path::new);
        let needs = [(own, 600), (programs, 200), (copy, 2048)];
        assert_eq!(by_disk(&needs, |_| Some(1)), [(own, 2848)]);
        assert_eq!(by_disk(&needs, |folder| Some((folder != own).into())), [(own, 600), (programs, 2248)]);
    }

    #[test]
    fn packages_and_a_runtime_need_room_of_their_own() {
        let needs = |source: &str, through_packages| {
            let request = Request { source: source.parse().unwrap(), ..request("a", Step::Stage) };
            let Weight { kept, beside } = weight(&request, through_packages);
            (kept, beside)
        };
        assert_eq!(needs("file:///new", false), (600, 200));
        assert_eq!(needs("file:///new", true), (1200, 400));
        assert_eq!(needs("image:r.test/upgrader:1", false), (1100, 200));
    }
}
