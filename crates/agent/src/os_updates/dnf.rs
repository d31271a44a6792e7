use anyhow::{Result, bail};
use refit_protocol::OsUpdates;

use super::{Pending, Staged, Update, Updater};
use crate::excerpt;
use crate::host::command::Command;
use crate::packages::{LONGEST_TRANSACTION, Shop};

/// `check-update` says so that there are updates.
const HAS_UPDATES: i32 = 100;

pub struct Dnf;

impl Updater for Dnf {
    fn refresh(&self, shop: &mut Shop) -> Result<Option<String>> {
        let output = dnf(shop, &[]).args(["makecache", "--refresh"]).output()?;
        let is_incomplete = !output.succeeded() || output.stderr.contains("Failed to download metadata");
        Ok(is_incomplete.then(|| excerpt::last_lines(&output.stderr).join(" ")))
    }

    fn pending(&self, shop: &Shop, kept: &[String], which: OsUpdates) -> Result<Pending> {
        let mut for_security = check(dnf(shop, kept).args(["check-update", "--security"]))?;
        for update in &mut for_security {
            update.is_security = true;
        }
        if which == OsUpdates::Security {
            return Ok(Pending { updates: for_security, stuck: Vec::new() });
        }
        let mut all = check(dnf(shop, kept).arg("check-update"))?;
        for update in &mut all {
            update.is_security = for_security.iter().any(|fix| fix.name == update.name);
        }
        Ok(Pending { updates: all, stuck: Vec::new() })
    }

    fn download(&self, shop: &Shop, staged: &Staged) -> Result<()> {
        upgrade(shop, staged).arg("--downloadonly").stdout().map(drop)
    }

    fn install(&self, shop: &Shop, staged: &Staged) -> Result<()> {
        upgrade(shop, staged).logged().timeout(LONGEST_TRANSACTION).stdout().map(drop)
    }
}

/// With the host's repositories, exclusions and version locks, and lists of its own that stay as they were fetched.
fn dnf(shop: &Shop, kept: &[String]) -> Command {
    let settings = [
        format!("cachedir={}", shop.cache().display()),
        "*.metadata_expire=never".to_owned(),
        "keepcache=true".to_owned(),
        "exit_on_lock=false".to_owned(),
    ];
    let authorities = shop.authorities.iter().map(|file| format!("sslcacert={}", file.display()));
    shop.command("dnf")
        .arg("--assumeyes")
        .args(settings.into_iter().chain(authorities).map(|setting| format!("--setopt={setting}")))
        .args(kept.iter().map(|name| format!("--exclude={name}")))
}

fn upgrade(shop: &Shop, staged: &Staged) -> Command {
    dnf(shop, &staged.kept).arg("upgrade").args(staged.names())
}

fn check(command: Command) -> Result<Vec<Update>> {
    let output = command.arg("--quiet").output()?;
    match output.status.and_then(|status| status.code()) {
        Some(0) => Ok(Vec::new()),
        Some(HAS_UPDATES) => Ok(updates_in(&output.stdout)),
        _ => bail!(
            "dnf cannot work out the updates ({}); repair that on the node",
            excerpt::last_lines(&output.stderr).join(" ")
        ),
    }
}

/// Each is `NAME.ARCHITECTURE VERSION REPOSITORY`, and a long one is wrapped. Obsoletes follow, and repeat them.
fn updates_in(listing: &str) -> Vec<Update> {
    let lines = listing.lines().take_while(|line| !line.starts_with("Obsoleting"));
    let words: Vec<_> =
        lines.filter(|line| !line.starts_with("Security:")).flat_map(str::split_whitespace).collect();
    let update = |row: &[&str]| {
        let (name, _) = row[0].rsplit_once('.')?;
        Some(Update { name: name.into(), version: row[1].into(), is_installed: true, is_security: false })
    };
    words.chunks_exact(3).filter_map(update).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "
Security: kernel-core-5.14.0-427.el9.x86_64 is an installed security update
openssl.x86_64      1:3.0.7-27.el9   baseos
python3.11-a-very-long-name.noarch
                    2.1-1.el9        appstream
Obsoleting Packages
grub2-tools.x86_64  1:2.06-80.el9    baseos
";

    #[test]
    fn wrapped_rows_count_and_obsoletes_do_not() {
        let found: Vec<_> =
            updates_in(LISTING).into_iter().map(|it| format!("{} {}", it.name, it.version)).collect();
        assert_eq!(found, ["openssl 1:3.0.7-27.el9", "python3.11-a-very-long-name 2.1-1.el9"]);
        crate::fuzz::survives(&[LISTING], |text| assert!(updates_in(text).len() <= text.len()));
    }
}
