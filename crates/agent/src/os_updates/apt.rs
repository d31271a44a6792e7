use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Result, bail};
use refit_protocol::OsUpdates;

use super::{Pending, Staged, Update, Updater};
use crate::host::command::Command;
use crate::host::files;
use crate::packages::apt::{apt, when_unlocked};
use crate::packages::{Manager, Shop};
use crate::{excerpt, log};

pub struct Apt;

impl Updater for Apt {
    fn refresh(&self, shop: &mut Shop) -> Result<Option<String>> {
        shop.mirror_host(Manager::Apt.tool())?;
        Ok(shop.complaint().map(str::to_owned))
    }

    fn pending(&self, shop: &Shop, kept: &[String], which: OsUpdates) -> Result<Pending> {
        pin(shop, kept)?;
        let upgrade = simulate(apt_get(shop).args(["upgrade", "--with-new-pkgs"]))?;
        let (all, kept_back) = (updates_in(&upgrade), kept_back_in(&upgrade));
        let mut wanted: Vec<_> = all.iter().filter(|it| it.is_installed).map(|it| &*it.name).collect();
        if wanted.is_empty() && kept_back.is_empty() {
            return Ok(Pending::default());
        }
        let policies = apt(shop, "apt-cache").arg("policy").args(wanted.iter().chain(&kept_back)).stdout()?;
        let for_security = with_security_fixes(&policies);
        let is_asked_for = |name: &&str| which == OsUpdates::All || for_security.contains(name);
        wanted.retain(is_asked_for);

        // `upgrade` also keeps back what merely recommends a package that no repository has. Only fixes are pressed
        // for, since another update may be in a phased rollout.
        let mut stuck = Vec::new();
        for name in kept_back.into_iter().filter(is_asked_for) {
            let with_it = wanted.iter().copied().chain([name]);
            if for_security.contains(name) && simulate(install(shop, with_it)).is_ok() {
                wanted.push(name);
            } else {
                stuck.push(name.to_owned());
            }
        }
        let mut updates =
            if wanted.is_empty() { Vec::new() } else { updates_in(&simulate(install(shop, wanted))?) };
        for update in &mut updates {
            update.is_security = which == OsUpdates::Security || for_security.contains(&*update.name);
        }
        stuck.retain(|name| updates.iter().all(|update| update.name != *name));
        Ok(Pending { updates, stuck })
    }

    fn download(&self, shop: &Shop, staged: &Staged) -> Result<()> {
        files::create_private_folder(&shop.file("archives/partial"))?;
        // The folder is this step's alone, so the host's lock need not be waited for.
        install(shop, staged.names())
            .args(["--download-only", "-o", "Debug::NoLocking=true"])
            .stdout()
            .map(drop)
    }

    fn install(&self, shop: &Shop, staged: &Staged) -> Result<()> {
        // It fails for a package whose dependency was not unpacked yet, which apt then brings.
        let configure = || quiet(Command::new("dpkg").args(["--force-confold", "--configure", "--pending"]));
        when_unlocked(configure).unwrap_or_else(|error| log(format_args!("{error:#}")));
        when_unlocked(|| {
            quiet(install(shop, staged.names()).args([
                "--fix-broken",
                "-o",
                "DPkg::Options::=--force-confold",
            ]))
        })
    }
}

/// Ubuntu's needrestart would restart this very unit, and the container runtime.
fn quiet(command: Command) -> Command {
    command
        .envs([
            ("NEEDRESTART_SUSPEND", "1"),
            ("APT_LISTCHANGES_FRONTEND", "none"),
            ("UCF_FORCE_CONFFOLD", "1"),
        ])
        .logged()
}

fn apt_get(shop: &Shop) -> Command {
    let settings = [
        format!("Dir::Etc::Preferences={}", shop.file("preferences").display()),
        format!("Dir::Cache::Archives={}", shop.file("archives").display()),
    ];
    apt(shop, "apt-get")
        .args(["--yes", "--no-remove"])
        .args(settings.into_iter().flat_map(|it| ["-o".to_owned(), it]))
}

fn install<'a>(shop: &Shop, names: impl IntoIterator<Item = &'a str>) -> Command {
    apt_get(shop).args(["install", "--only-upgrade"]).args(names)
}

/// Hides every version of these but the installed one, so that apt also keeps back what needs a newer one.
/// The first pin that names a package counts.
fn pin(shop: &Shop, names: &[String]) -> Result<()> {
    let mut pins = String::new();
    for name in names {
        if let Some(installed) = Manager::Apt.tool().installed(name)? {
            write!(pins, "Package: {name}\nPin: version {}\nPin-Priority: 1001\n\n", installed.version)?;
        }
        write!(pins, "Package: {name}\nPin: version *\nPin-Priority: -1\n\n")?;
    }
    let own = files::read_if_present(Path::new("/etc/apt/preferences"))?.unwrap_or_default();
    files::write(&shop.file("preferences"), (pins + &own).as_bytes(), 0o600)
}

fn simulate(command: Command) -> Result<String> {
    let output = command.arg("--simulate").output()?;
    if !output.succeeded() {
        bail!(
            "apt cannot work out the updates ({}); repair that on the node",
            excerpt::last_lines(&output.stderr).join(" ")
        );
    }
    Ok(output.stdout)
}

fn kept_back_in(simulation: &str) -> Vec<&str> {
    let section = simulation.lines().skip_while(|line| !line.ends_with("have been kept back:")).skip(1);
    section.take_while(|line| line.starts_with(' ')).flat_map(str::split_whitespace).collect()
}

/// From lines such as `Inst libc6 [2.36-9] (2.36-10 Debian:12/stable [amd64])`.
fn updates_in(simulation: &str) -> Vec<Update> {
    let update = |line: &str| {
        let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
        let version = rest.split_once('(')?.1.split(' ').next()?;
        Some(Update {
            name: name.into(),
            version: version.into(),
            is_installed: rest.starts_with('['),
            is_security: false,
        })
    };
    simulation.lines().filter_map(update).collect()
}

/// The packages in `apt-cache policy` for which a security repository has anything newer than what is installed.
/// The newest version may come from another repository, and has the fix too.
fn with_security_fixes(policies: &str) -> BTreeSet<&str> {
    let (mut found, mut open) = (BTreeSet::new(), None);
    for line in policies.lines() {
        let is_source = line.starts_with("        ") && line.ends_with(" Packages");
        if !line.starts_with(' ') {
            open = line.strip_suffix(':');
        } else if line.starts_with(" ***") {
            open = None;
        } else if is_source && line.split_whitespace().skip(1).any(is_for_security) {
            found.extend(open);
        }
    }
    found
}

/// Ubuntu's host `security.ubuntu.com` serves other suites too, so a URL counts only by its path.
fn is_for_security(url_or_suite: &str) -> bool {
    let path =
        url_or_suite.split_once("://").map_or(Some(url_or_suite), |(_, rest)| Some(rest.split_once('/')?.1));
    path.is_some_and(|path| path.contains("security"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICIES: &str = "\
openssl:
  Installed: 3.0.2-0ubuntu1.10
  Candidate: 3.0.2-0ubuntu1.15
  Version table:
     3.0.2-0ubuntu1.15 500
        500 http://archive.test/ubuntu jammy-updates/main amd64 Packages
     3.0.2-0ubuntu1.14 500
        500 http://archive.test/ubuntu jammy-security/main amd64 Packages
 *** 3.0.2-0ubuntu1.10 100
        100 /var/lib/dpkg/status
vim:
  Installed: 2
  Candidate: 3
  Version table:
     3 500
        500 http://security.test/ubuntu jammy-updates/main amd64 Packages
 *** 2 500
        500 http://security.test/ubuntu jammy-security/main amd64 Packages
";

    const SIMULATION: &str = "\
The following packages have been kept back:
  linux-image-amd64 vim
  zsh
The following packages will be upgraded:
  libc6:i386
Inst linux-image-6.1.0-18 (6.1.76-1 Debian-Security:12/stable-security [amd64])
Inst libc6:i386 [2.36-9] (2.36-10 Debian:12.5/stable [i386]) []
Conf libc6:i386 (2.36-10 Debian:12.5/stable [i386])
";

    #[test]
    fn a_fix_counts_behind_a_newer_version_and_not_once_it_is_installed() {
        assert_eq!(with_security_fixes(POLICIES), ["openssl"].into());
    }

    #[test]
    fn a_new_kernel_comes_along_and_is_not_asked_for() {
        let staged = Staged { manager: Manager::Apt, kept: Vec::new(), updates: updates_in(SIMULATION) };
        let mut due = refit_protocol::Due::default();
        staged.describe(&mut due);
        assert_eq!(due.packages, ["linux-image-6.1.0-18 6.1.76-1", "libc6:i386 2.36-10"]);
        assert_eq!(staged.names().collect::<Vec<_>>(), ["libc6:i386"]);
    }

    #[test]
    fn what_apt_keeps_back_is_noticed() {
        assert_eq!(kept_back_in(SIMULATION), ["linux-image-amd64", "vim", "zsh"]);
        assert_eq!(kept_back_in(POLICIES), [""; 0]);
    }

    #[test]
    fn no_answer_causes_a_panic() {
        crate::fuzz::survives(&[POLICIES, SIMULATION], |text| {
            assert!(with_security_fixes(text).len() + updates_in(text).len() <= text.len());
        });
    }
}
