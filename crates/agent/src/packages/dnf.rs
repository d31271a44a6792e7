//! dnf finds and downloads; rpm verifies and installs.

mod locks;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Complaint, Installed, Package, Shop, Tool, repositories};
use crate::excerpt;
use crate::host::command::Command;
use crate::host::files;

/// rpm waits for its lock by itself.
const LONGEST_TRANSACTION: Duration = Duration::from_mins(25);

pub struct Dnf;

impl Tool for Dnf {
    fn owner(&self, path: &Path) -> Result<Option<String>> {
        Ok(query(r"%{NAME}\n", &["--file".as_ref(), path])?.into_iter().next())
    }

    fn installed(&self, name: &str) -> Result<Option<Installed>> {
        // A transaction that was cut short leaves both versions in the database.
        let versions = query(r"%{EVR}\n", &[name.as_ref()])?;
        Ok(versions
            .first()
            .map(|version| Installed { version: version.clone(), is_whole: versions.len() == 1 }))
    }

    fn differences(&self, name: &str) -> Result<String> {
        Ok(Command::new("rpm").args(["--verify", "--nodeps", "--noscripts", name]).output()?.stdout)
    }

    fn is_held(&self, name: &str) -> Result<bool> {
        let read = |path: &str| Ok(files::read_if_present(Path::new(path))?.unwrap_or_default());
        let lists = locks::FILES.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let settings = repositories::read(self)?.into_iter().map(|(_, text)| text);
        Ok(lists.iter().any(|list| locks::is_locked(list, name))
            || settings.chain([read("/etc/dnf/dnf.conf")?]).any(|text| locks::is_excluded(&text, name)))
    }

    fn how_to_hold(&self, name: &str) -> String {
        format!("run `dnf versionlock add {name}`")
    }

    fn repository_files(&self) -> Result<Vec<PathBuf>> {
        let mut found = files::within(Path::new("/etc/yum.repos.d"))?;
        found.retain(|path| path.extension().is_some_and(|kind| kind == "repo"));
        Ok(found)
    }

    fn for_shop(&self, repository: &str) -> String {
        locks::without_excludes(repository)
    }

    fn refresh(&self, shop: &mut Shop) -> Result<Option<Complaint>> {
        let output = dnf(shop).args(["makecache", "--refresh"]).output()?;
        Ok(complaint_in(&output.stderr).map(Complaint::Other))
    }

    fn find(&self, shop: &Shop, name: &str, release: &str) -> Result<Option<Package>> {
        newest(shop, name, &[&format!("{name}-{release}")])
    }

    fn versions(&self, shop: &Shop, name: &str) -> Result<Vec<String>> {
        offered(shop, &[name])
    }

    fn successor(&self, shop: &Shop, name: &str) -> Result<Option<Package>> {
        newest(shop, name, &["--upgrades", name])
    }

    fn download(&self, shop: &Shop, packages: &[Package], needs: bool, folder: &Path) -> Result<()> {
        dnf(shop)
            .args(["download", &architectures(), &format!("--destdir={}", folder.display())])
            .args(needs.then_some("--resolve"))
            .args(packages.iter().map(|it| format!("{}-{}", it.name, it.version)))
            .stdout()?;
        // dnf checks signatures only when it installs.
        if !waives_signatures(&shop.settings) {
            for file in files::within(folder)? {
                let verdict = Command::new("rpmkeys").arg("--checksig").arg(&file).output()?;
                if let Some(problem) = expiry_in(&verdict.stderr, &shop.settings) {
                    bail!(problem);
                }
                ensure!(
                    verdict.succeeded() && verdict.stdout.contains("signatures OK"),
                    "{} is not signed by a key that the host trusts; import the repository's key with `rpm --import`",
                    file.file_name().unwrap_or_default().display()
                );
            }
        }
        Ok(())
    }

    fn identify(&self, file: &Path) -> Result<Package> {
        let fields = query("%{NAME} %{EVR}", &["--package".as_ref(), file])?.concat();
        let (name, version) =
            fields.split_once(' ').with_context(|| format!("{} has no name", file.display()))?;
        Ok(Package { name: name.into(), version: version.into() })
    }

    fn contents(&self, file: &Path) -> Result<File> {
        Command::new("rpm2archive").arg("-").stdin(files::open(file)?).stdout_as_file()
    }

    fn install(&self, files: &[PathBuf]) -> Result<()> {
        transact(Command::new("rpm").args(["--upgrade", "--oldpackage", "--replacepkgs"]).args(files))
    }

    fn remove(&self, names: &[&str]) -> Result<()> {
        transact(Command::new("rpm").arg("--erase").args(names))
    }

    /// An exclusion names no version, so only locks have to move.
    fn hold_again(&self, package: &Package) -> Result<()> {
        for path in locks::FILES.map(Path::new) {
            if let Some(list) = files::read_if_present(path)? {
                files::rewrite(path, &locks::moved(&list, package))?;
            }
        }
        Ok(())
    }
}

fn dnf(shop: &Shop) -> Command {
    let settings = [
        format!("reposdir={}", shop.repositories().display()),
        format!("cachedir={}", shop.cache().display()),
        "excludepkgs=".to_owned(),
        "install_weak_deps=false".to_owned(),
        "*.skip_if_unavailable=true".to_owned(),
    ];
    let authorities = shop.authorities.iter().map(|file| format!("sslcacert={}", file.display()));
    shop.command("dnf")
        .args(["--assumeyes", "--disableplugin=versionlock"])
        .args(settings.into_iter().chain(authorities).map(|setting| format!("--setopt={setting}")))
}

fn newest(shop: &Shop, name: &str, among: &[&str]) -> Result<Option<Package>> {
    let found = offered(shop, &[&["--latest-limit=1"], among].concat())?;
    Ok(found.into_iter().next().map(|version| Package { name: name.into(), version }))
}

fn offered(shop: &Shop, among: &[&str]) -> Result<Vec<String>> {
    let found =
        dnf(shop).args(["repoquery", r"--queryformat=%{evr}\n", &architectures()]).args(among).stdout()?;
    Ok(found.split_whitespace().map(str::to_owned).collect())
}

/// Kubernetes' repositories hold every architecture.
fn architectures() -> String {
    format!("--arch={},noarch", rustix::system::uname().machine().to_string_lossy())
}

/// No lines if rpm does not know what it is asked about.
fn query(format: &str, what: &[&Path]) -> Result<Vec<String>> {
    let output = Command::new("rpm").args(["--query", "--queryformat", format]).args(what).output()?;
    Ok(output.stdout.lines().filter(|_| output.succeeded()).map(str::to_owned).collect())
}

/// rpm gives the details of an error on the lines after it.
fn transact(rpm: Command) -> Result<()> {
    let output = rpm.timeout(LONGEST_TRANSACTION).output()?;
    ensure!(output.succeeded(), "rpm {}: {}", output.ending(), excerpt::last_lines(&output.stderr).join(" "));
    Ok(())
}

/// Its last line says only that all mirrors were tried; the reason is in a list above.
fn complaint_in(stderr: &str) -> Option<String> {
    let reason = stderr.lines().find_map(|line| line.strip_prefix("  - "));
    reason.map(excerpt::redacted).or_else(|| excerpt::last_errors(stderr).pop())
}

/// Only an rpm that is built with Sequoia minds a key's expiry, and it may not import a key that it holds.
fn expiry_in(stderr: &str, repository_files: &[impl AsRef<str>]) -> Option<String> {
    let (_, rest) = stderr.split_once("using certificate ").filter(|_| stderr.contains("Expired on"))?;
    let fingerprint = rest.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    let id = fingerprint.get(fingerprint.len().checked_sub(8)?..)?.to_ascii_lowercase();
    let mut settings =
        repository_files.iter().flat_map(|text| text.as_ref().lines()).filter_map(|it| it.split_once('='));
    let url =
        settings.find(|(key, _)| key.trim() == "gpgkey").and_then(|(_, urls)| urls.split_whitespace().next());
    let url = url.and_then(|url| shlex::try_quote(url).ok()).unwrap_or("KEY".into());
    Some(excerpt::redacted(&format!(
        "the repository's key {fingerprint} has expired in rpm's database; to renew it, run \
         `rpm --erase gpg-pubkey-{id} && rpm --import {url}` on the node"
    )))
}

/// Only if no repository asks for them, since a file does not say which one it came from.
fn waives_signatures(repository_files: &[impl AsRef<str>]) -> bool {
    repository_files.iter().all(|settings| all_waive(settings.as_ref()))
}

fn all_waive(settings: &str) -> bool {
    let checks =
        settings.lines().filter_map(|line| line.split_once('=').filter(|(key, _)| key.trim() == "gpgcheck"));
    let waivers: Vec<_> =
        checks.map(|(_, value)| ["0", "false", "no"].contains(&&*value.trim().to_lowercase())).collect();
    let repositories = settings.lines().filter(|line| line.starts_with('[')).count();
    waivers.len() == repositories && !waivers.contains(&false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_required_unless_every_repository_waives_them() {
        assert!(waives_signatures(&["[a]\ngpgcheck = 0\nrepo_gpgcheck=1\n[b]\ngpgcheck=False\n", ""]));
        for settings in ["[a]\n", "[a]\ngpgcheck=1\n", "[a]\ngpgcheck=0\n[b]\n", "[a]\nrepo_gpgcheck=0\n"] {
            assert!(!waives_signatures(&[settings]), "{settings}");
        }
        assert!(!waives_signatures(&["[a]\ngpgcheck=0\nexclude=kubelet", "[b]\n"]));
    }

    /// The error is written from reports about rpm on Fedora.
    #[test]
    fn an_expired_key_is_named_with_its_fix() {
        let stderr =
            "error: Verifying a signature using certificate DE15B14486CD377B9E876E1A234654DA9A296436 (a):
  1. Certificate 234654DA9A296436 invalid: certificate is not alive
      because: Expired on 2026-12-29T00:00:00Z";
        let problem = expiry_in(stderr, &["[a]\ngpgkey = https://m.test/repomd.xml.key\n"]).unwrap();
        assert!(
            problem
                .contains("`rpm --erase gpg-pubkey-9a296436 && rpm --import https://m.test/repomd.xml.key`")
        );
        crate::fuzz::survives(&[stderr], |text| {
            assert!(expiry_in(text, &[text]).is_none() || text.contains("Expired on"));
        });
    }

    #[test]
    fn no_output_and_no_settings_cause_a_panic() {
        let samples =
            ["Errors during downloading:\n  - Status code: 404\nError: all mirrors", "[a]\ngpgcheck = 0\n"];
        crate::fuzz::survives(&samples, |text| {
            complaint_in(text);
            assert!(!waives_signatures(&[format!("{text}\n[signed]\ngpgcheck=1\n")]));
        });
    }
}
