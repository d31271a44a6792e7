//! apt finds, verifies and downloads; dpkg installs.

mod keys;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use keys::Source;

use super::{Complaint, Installed, Package, Shop, Tool};
use crate::excerpt;
use crate::host::command::Command;
use crate::host::files;

/// Unattended upgrades hold dpkg's lock for minutes.
const LONGEST_LOCK: Duration = Duration::from_mins(10);

/// From here on, a pin makes apt downgrade.
const DOWNGRADING_PRIORITY: i32 = 1000;

pub struct Apt;

impl Tool for Apt {
    fn owner(&self, path: &Path) -> Result<Option<String>> {
        // Where /bin leads to /usr/bin, dpkg knows a file only by the name in its package.
        let unmerged = path.strip_prefix("/usr").ok().map(|rest| Path::new("/").join(rest));
        let unmerged = unmerged.filter(|other| other.canonicalize().is_ok_and(|real| real == path));
        let answer = Command::new("dpkg-query").arg("--search").arg(path).args(unmerged).output()?;
        Ok(owner_in(&answer.stdout))
    }

    fn installed(&self, name: &str) -> Result<Option<Installed>> {
        Ok(installed_in(&status(name)?))
    }

    fn differences(&self, name: &str) -> Result<String> {
        Ok(Command::new("dpkg").args(["--verify", name]).output()?.stdout)
    }

    fn is_held(&self, name: &str) -> Result<bool> {
        Ok(status(name)?.starts_with('h'))
    }

    fn how_to_hold(&self, name: &str) -> String {
        format!("run `apt-mark hold {name}`")
    }

    fn repository_files(&self) -> Result<Vec<PathBuf>> {
        let mut found = files::within(Path::new("/etc/apt/sources.list.d"))?;
        found.retain(|path| path.extension().is_some_and(|kind| kind == "list" || kind == "sources"));
        found.push("/etc/apt/sources.list".into());
        Ok(found)
    }

    fn refresh(&self, shop: &mut Shop) -> Result<Option<Complaint>> {
        let mut errors = update(shop)?;
        let known = shop.renewals.len();
        let mut refused: Vec<_> =
            Source::refused(shop, &errors).into_iter().map(|source| (source.renew(shop), source)).collect();
        if shop.renewals.len() > known {
            errors = update(shop)?;
            let (tried, still) = (refused.len(), Source::refused(shop, &errors));
            refused.retain(|(_, source)| still.contains(source));
            // Only apt can tell that a new copy is sound, by accepting a repository with it.
            if refused.len() == tried {
                shop.renewals.truncate(known);
            }
        }
        let refusal = refused.iter().find_map(|(offer, source)| source.refusal(&errors, *offer));
        let other = errors
            .lines()
            .find(|line| line.starts_with('E') || line.starts_with("W: Failed"))
            .map(excerpt::redacted);
        Ok(refusal.map(Complaint::Refusal).or(other.map(Complaint::Other)))
    }

    fn find(&self, shop: &Shop, name: &str, release: &str) -> Result<Option<Package>> {
        let table = apt(shop, "apt-cache").args(["madison", name]).stdout()?;
        Ok(newest_in(&table, release).map(|version| Package { name: name.into(), version: version.into() }))
    }

    fn versions(&self, shop: &Shop, name: &str) -> Result<Vec<String>> {
        let table = apt(shop, "apt-cache").args(["madison", name]).stdout()?;
        Ok(versions_in(&table).map(str::to_owned).collect())
    }

    fn successor(&self, shop: &Shop, name: &str) -> Result<Option<Package>> {
        let policy = apt(shop, "apt-cache").args(["policy", name]).stdout()?;
        Ok(successor_in(&policy).map(|version| Package { name: name.into(), version: version.into() }))
    }

    fn objection(&self, shop: &Shop, Package { name, version }: &Package) -> Result<Option<String>> {
        let policy = apt(shop, "apt-cache").args(["policy", name]).stdout()?;
        let pinned = forced_version_in(&policy).filter(|pinned| pinned != version);
        Ok(pinned.map(|pinned| format!("apt pins {name} to {pinned}; change that in /etc/apt/preferences.d")))
    }

    fn download(&self, shop: &Shop, packages: &[Package], needs: bool, folder: &Path) -> Result<()> {
        let mut wanted: Vec<_> = packages.iter().map(|it| format!("{}={}", it.name, it.version)).collect();
        if needs {
            let rehearsal = apt(shop, "apt-get")
                .args(["install", "--simulate", "--no-install-recommends", "--ignore-hold"])
                .args(&wanted)
                .output()?;
            wanted.extend(installs_in(&rehearsal.stdout, rehearsal.succeeded())?);
            wanted.sort();
            wanted.dedup();
        }
        apt(shop, "apt-get").arg("download").args(wanted).within(folder).stdout().map(drop)
    }

    fn identify(&self, file: &Path) -> Result<Package> {
        let fields = Command::new("dpkg-deb")
            .args(["--showformat=${Package} ${Version}", "--show"])
            .arg(file)
            .stdout()?;
        let (name, version) =
            fields.split_once(' ').with_context(|| format!("{} has no name", file.display()))?;
        Ok(Package { name: name.into(), version: version.into() })
    }

    fn contents(&self, file: &Path) -> Result<File> {
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(file).stdout_as_file()
    }

    fn install(&self, files: &[PathBuf]) -> Result<()> {
        when_unlocked(|| Command::new("dpkg").args(["--force-confold", "--install"]).args(files))
    }

    fn remove(&self, names: &[&str]) -> Result<()> {
        when_unlocked(|| Command::new("dpkg").arg("--remove").args(names))
    }

    fn hold_again(&self, package: &Package) -> Result<()> {
        when_unlocked(|| Command::new("apt-mark").args(["hold", &package.name]))
    }
}

/// Returns apt's warnings and errors.
fn update(shop: &Shop) -> Result<String> {
    keys::use_renewals(shop)?;
    // The host's hooks would take this for a refresh of the host's own lists.
    let no_hooks = shop.file("apt.conf");
    files::write(&no_hooks, b"#clear APT::Update;\n", 0o600)?;
    Ok(apt(shop, "apt-get").arg("--config-file").arg(no_hooks).arg("update").output()?.stderr)
}

/// With the host's keys, credentials and pins, and none of its lists.
pub fn apt(shop: &Shop, program: &str) -> Command {
    let mut settings = vec![
        format!("Dir::Etc::SourceParts={}", shop.repositories().display()),
        format!("Dir::State::Lists={}", shop.cache().display()),
        "Dir::Etc::SourceList=/dev/null".to_owned(),
        "Dir::Cache::pkgcache=".to_owned(),
        "Dir::Cache::srcpkgcache=".to_owned(),
        "Acquire::Languages=none".to_owned(),
        "Acquire::Retries=2".to_owned(),
        // The agent's folder is closed to apt's own user.
        "APT::Sandbox::User=root".to_owned(),
    ];
    settings.extend(shop.authorities.iter().map(|file| format!("Acquire::https::CaInfo={}", file.display())));
    let trusted = keys::trusted_folder(shop);
    if trusted.exists() {
        settings.push(format!("Dir::Etc::TrustedParts={}", trusted.display()));
        settings.push(format!("Dir::Etc::Trusted={}", trusted.join("none").display()));
    }
    shop.command(program).args(settings.into_iter().flat_map(|it| ["-o".to_owned(), it]))
}

/// Such as `hi 1.33.4-1.1`: what is wanted, what is so, and any error. Empty for an unknown package.
fn status(name: &str) -> Result<String> {
    let query = ["--showformat=${db:Status-Abbrev}${Version}", "--show", name];
    Ok(Command::new("dpkg-query").args(query).output()?.stdout)
}

pub fn when_unlocked(command: impl Fn() -> Command) -> Result<()> {
    let started = Instant::now();
    loop {
        let patient =
            command().envs([("DEBIAN_FRONTEND", "noninteractive")]).timeout(super::LONGEST_TRANSACTION);
        let output = patient.output()?;
        if output.succeeded() {
            return Ok(());
        }
        let is_locked = ["locked by", "Could not get lock"].iter().any(|words| output.stderr.contains(words));
        if !is_locked || started.elapsed() > LONGEST_LOCK {
            bail!("dpkg {}: {}", output.ending(), excerpt::last_lines(&output.stderr).join(" "));
        }
        sleep(Duration::from_secs(2));
    }
}

fn owner_in(answer: &str) -> Option<String> {
    let line = answer.lines().find(|line| !line.contains("diversion "))?;
    line.split([':', ',']).next().map(str::to_owned)
}

fn installed_in(status: &str) -> Option<Installed> {
    let (state, version) = (status.get(1..3)?, status.get(3..)?);
    // Not installed, or removed but for its configuration files.
    (!state.starts_with(['n', 'c'])).then(|| Installed { version: version.into(), is_whole: state == "i " })
}

/// `apt-cache madison` lists the newest first.
fn newest_in<'a>(table: &'a str, release: &str) -> Option<&'a str> {
    versions_in(table).find(|version| {
        let without_epoch = version.split_once(':').map_or(*version, |(_, rest)| rest);
        without_epoch.split(['-', '+']).next() == Some(release)
    })
}

fn versions_in(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter_map(|row| Some(row.split('|').nth(1)?.trim()))
}

/// The candidate in `apt-cache policy`, if another version is installed.
fn successor_in(policy: &str) -> Option<&str> {
    let field = |label: &str| {
        policy.lines().find_map(|line| line.trim().strip_prefix(label)).filter(|it| *it != "(none)")
    };
    let installed = field("Installed: ")?;
    field("Candidate: ").filter(|candidate| *candidate != installed)
}

/// The candidate in `apt-cache policy`, if apt would even downgrade to it.
fn forced_version_in(policy: &str) -> Option<&str> {
    let candidate = policy.lines().find_map(|line| line.trim().strip_prefix("Candidate: "))?;
    let row = |line: &str| {
        line.trim_start_matches([' ', '*']).strip_prefix(candidate)?.strip_prefix(' ')?.parse().ok()
    };
    policy.lines().find_map(row).filter(|priority: &i32| *priority >= DOWNGRADING_PRIORITY).map(|_| candidate)
}

/// What `apt-get install --simulate` would install, each as `NAME=VERSION`.
fn installs_in(rehearsal: &str, succeeded: bool) -> Result<Vec<String>> {
    if !succeeded {
        let unmet = rehearsal.lines().skip_while(|line| !line.contains("unmet dependencies")).skip(1);
        let unmet: Vec<_> = unmet.map(str::trim).collect();
        bail!("apt cannot install the new packages ({}); install what they need first", unmet.join(" "));
    }
    if let Some(removed) = rehearsal.lines().find_map(|line| line.strip_prefix("Remv ")) {
        bail!("the new packages would remove {removed}; settle that by hand first");
    }
    let install = |line: &str| {
        let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
        Some(format!("{name}={}", rest.split_once('(')?.1.split(' ').next()?))
    };
    Ok(rehearsal.lines().filter_map(install).collect())
}

#[cfg(test)]
mod tests;
