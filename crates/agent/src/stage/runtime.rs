//! Stages containerd and the CNI plugins, and checks that the host can take them.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use refit_protocol::releases::{self, Support};
use refit_protocol::{Component, Release, Request, Scope, Source, Version};

use super::check::{Check, Findings};
use super::fetch::{self, Supplier, Wanted};
use super::folder::Folder;
use super::mirror::{Layout, Mirror};
use super::packages;
use crate::host::command::{self, Command};
use crate::host::{architecture, archive, files, systemd, version};
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::runtime::{self, Containerd};
use crate::staged::Program;
use crate::state::State;

/// Where an image in EKS Anywhere's layout has programs, below each component's folder.
const IMAGE_FOLDERS: [&str; 5] = ["usr/local/bin", "usr/local/sbin", "usr/bin", "usr/sbin", "opt/cni/bin"];

/// Only the programs that differ from the host's. Units and configuration are never taken.
pub fn fetch(
    state: &State,
    request: &Request,
    image: Option<&Folder>,
    route: &Route,
    findings: &mut Findings,
) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for component in Component::ALL {
        let folder = state.staged_programs(component);
        match (request.host.release(component), image) {
            // A standing order would fetch it again and again.
            (Some(release), _) if request.scope == Scope::VersionStays && runs(component, release) => {}
            (Some(release), _) => unpack_release(state, component, release, route, &folder)?,
            (None, Some(image)) if !request.host.keep_runtime => copy_from(image, component, &folder)?,
            (None, _) => {}
        }
        if files::within(&folder)?.is_empty() {
            continue;
        }
        let changes = match placed(component, &folder) {
            Ok(changes) if changes.is_empty() => continue,
            Ok(changes) => changes,
            Err(error) => {
                findings.add_error(Check::ContainerRuntime, Err(error));
                continue;
            }
        };
        let fits = match component {
            Component::Containerd => containerd_fits(&folder, request.host.containerd.as_ref()),
            Component::CniPlugins => plugins_run(&folder),
        };
        findings.add_error(Check::ContainerRuntime, fits);
        findings.add(Check::Packages, packages::unheld(changes.iter().map(|program| &program.destination))?);
        programs.extend(changes);
    }
    Ok(programs)
}

/// Judges the containerd that the host will have: the staged one, or else its own.
pub fn check_support(state: &State, request: &Request, kubelet: &Kubelet, findings: &mut Findings) {
    if !kubelet.runtime_endpoint().ends_with("containerd.sock") {
        return;
    }
    let staged =
        Some(state.staged_programs(Component::Containerd).join("containerd")).filter(|it| it.is_file());
    let program = staged.or_else(|| Some(Containerd::inspect().ok()?.program));
    let version = program.and_then(|program| version::of_runtime(&program).ok()?);
    match runtime::containerd_support(version.as_ref(), &request.target) {
        Support::Fine => {}
        Support::Warning(warning) => findings.note(warning),
        Support::Refused(problem) => findings.add(Check::ContainerRuntime, [problem]),
    }
}

fn runs(component: Component, release: &Release) -> bool {
    let own = || version::of_runtime(&Containerd::inspect().ok()?.program).ok()?;
    component == Component::Containerd && own().is_some_and(|own| own.is_same_release(&release.version))
}

fn unpack_release(
    state: &State,
    component: Component,
    release: &Release,
    route: &Route,
    to: &Path,
) -> Result<()> {
    let architecture = architecture::of_host();
    let supplier: Box<dyn Supplier> = match component.source(release) {
        Source::Mirror(url) => Box::new(Mirror::new(
            &url,
            Layout::Archives,
            &release.version,
            &architecture,
            route.http_settings()?,
        )),
        Source::Folder(path) => Box::new(Folder::open(&path, path.clone())?),
        Source::Image(_) => {
            bail!("a named version of {component} comes from a mirror or a folder, not an image")
        }
    };
    let [name, checksum] = component.files(&release.version, &architecture);
    let pins = release.digests.iter().filter(|pin| pin.holds_on(&architecture));
    let pins = pins.map(|pin| pin.sha256.clone()).collect();
    let wanted = Wanted { name, checksum, pins, how_to_pin: format!("--{component}-digest SHA256") };

    files::create_private_folder(&state.scratch())?;
    let path = state.scratch().join(&wanted.name);
    fetch::one(&*supplier, &wanted, &path)?;
    archive::unpack_programs(File::open(&path)?, to)
        .with_context(|| format!("cannot unpack {}", wanted.name))?;
    ensure!(!files::within(to)?.is_empty(), "{} holds no programs", wanted.name);
    Ok(())
}

fn copy_from(image: &Folder, component: Component, to: &Path) -> Result<()> {
    for place in IMAGE_FOLDERS {
        if let Some(folder) = image.folder(&format!("{component}/{place}"))? {
            folder.copy_programs(to)?;
        }
    }
    Ok(())
}

/// Each program replaces the host's own of that name, wherever that is.
fn placed(component: Component, folder: &Path) -> Result<Vec<Program>> {
    let home = match component {
        Component::Containerd => Containerd::inspect()?.program.with_file_name(""),
        Component::CniPlugins => runtime::cni_folder(),
    };
    ensure!(home.is_dir(), "the node has no folder {} for {component}", home.display());
    let mut programs = Vec::new();
    for staged in files::within(folder)? {
        let name = staged.file_name().unwrap_or_default().display().to_string();
        let elsewhere = command::find(&name).filter(|_| component == Component::Containerd);
        let destination = destination(&name, home.join(&name), elsewhere)?;
        let sha256 = files::sha256(&staged)?;
        if !files::has_sha256(&destination, &sha256) {
            programs.push(Program { component, name, destination, sha256 });
        }
    }
    Ok(programs)
}

fn destination(name: &str, at_home: PathBuf, elsewhere: Option<PathBuf>) -> Result<PathBuf> {
    let Some(found) = Some(at_home.clone()).filter(|path| path.exists()).or(elsewhere) else {
        return Ok(at_home);
    };
    let real = found.canonicalize()?;
    ensure!(
        real.file_name().is_some_and(|own| own.to_string_lossy().starts_with(name)),
        "{} leads to another program, {}, which Refit will not replace",
        found.display(),
        real.display()
    );
    Ok(real)
}

fn containerd_fits(folder: &Path, asked: Option<&Release>) -> Result<()> {
    let (host, new) = (Containerd::inspect()?, folder.join("containerd"));
    let version = version::of_runtime(&new).context("the new containerd does not run on this node")?;
    let version = version.context("the new containerd does not say its version")?;
    if let Some(Release { version: asked, .. }) = asked {
        ensure!(version.is_same_release(asked), "the source's containerd is {version}, not {asked}");
    }
    if let Some(installed) = version::of_runtime(&host.program)? {
        may_replace(&installed, &version)?;
    }
    host.config_as_read_by(&new)
        .with_context(|| format!("containerd {version} refuses the node's configuration"))?;
    ensure!(
        systemd::property(runtime::UNIT, "KillMode")? == "process",
        "restarting {} would kill every container; give it KillMode=process",
        runtime::UNIT
    );
    Ok(())
}

fn may_replace(installed: &Version, new: &Version) -> Result<()> {
    ensure!(
        !new.is_older_than(installed),
        "containerd {new} is older than the node's {installed}; name a newer one, or pass --keep-runtime"
    );
    if let Some(step) = releases::containerd_step(installed, new) {
        bail!(
            "containerd does not support an upgrade from the node's {installed} to {new}; name a {step} release \
             with --containerd first"
        );
    }
    Ok(())
}

/// A Node is Ready even with plugins that cannot run, so nothing later would notice.
fn plugins_run(folder: &Path) -> Result<()> {
    let loopback = Command::new(folder.join("loopback")).envs([("CNI_COMMAND", "VERSION")]);
    loopback.stdout().context("the new CNI plugins do not run on this node").map(drop)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn containerd_takes_only_the_steps_that_it_supports() {
        let verdict = |new: &str| may_replace(&Version::new(1, 7, 27), &new.parse().unwrap());
        assert!(["1.7.27", "2.0.10", "2.3.2"].iter().all(|new| verdict(new).is_ok()));
        assert!(
            verdict("2.1.4")
                .unwrap_err()
                .to_string()
                .ends_with("name a v2.0 release with --containerd first")
        );
        assert!(verdict("1.6.39").unwrap_err().to_string().contains("is older than"));
    }

    #[test]
    fn a_program_replaces_its_namesake_and_never_another() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().canonicalize().unwrap().join(name);
        for name in ["runc-1.1", "crun"] {
            files::write(&path(name), b"", 0o755).unwrap();
        }
        symlink("runc-1.1", path("runc")).unwrap();
        assert_eq!(destination("runc", path("absent"), None).unwrap(), path("absent"));
        assert_eq!(destination("runc", path("absent"), Some(path("runc"))).unwrap(), path("runc-1.1"));
        assert_eq!(destination("runc", path("runc"), Some(path("crun"))).unwrap(), path("runc-1.1"));
        assert!(destination("runc", path("absent"), Some(path("crun"))).is_err());
    }
}
