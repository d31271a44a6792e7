//! A copy of the only etcd member's data, taken while it is stopped. Unlike a snapshot it lacks no write.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::Value;

use crate::host::command::Command;
use crate::host::{files, manifests};

/// All that etcd keeps in its data folder.
const MEMBER: &str = "member";

/// `None` unless all of the member's data is in one folder that has the same path on the host.
pub fn folder_of(pod: &Value) -> Option<PathBuf> {
    let folder = Path::new(manifests::flag_of(pod, "data-dir")?);
    let volumes = pod["spec"]["volumes"].as_array()?;
    let is_mounted =
        volumes.iter().filter_map(|it| it["hostPath"]["path"].as_str()).any(|it| folder.starts_with(it));
    let is_whole = manifests::flag_of(pod, "wal-dir").is_none() && folder.join(MEMBER).is_dir();
    (is_mounted && is_whole).then(|| folder.to_owned())
}

/// Laid out as kubeadm's own copies. Safe to run again: `destination` appears whole or not at all.
pub fn copy(data: &Path, destination: &Path) -> Result<()> {
    if destination.exists() {
        return Ok(());
    }
    let unfinished = files::unfinished(destination);
    let copied = duplicate(&data.join(MEMBER), &within(&unfinished))
        .and_then(|()| Ok(fs::rename(&unfinished, destination)?))
        .and_then(|()| files::sync_parent(destination));
    // Half a copy would only keep a full disk full.
    copied.inspect_err(|_| drop(files::remove(&unfinished))).context("cannot copy etcd's data")
}

/// Returns where the replaced data is. The folder is never without a member, or etcd would start empty.
pub fn put_back(data: &Path, copy: &Path) -> Result<PathBuf> {
    let aside = data.join("refit-unusable");
    duplicate(&within(copy), &aside)
        .and_then(|()| Ok(renameat_with(CWD, &aside, CWD, data.join(MEMBER), RenameFlags::EXCHANGE)?))
        .and_then(|()| files::sync(data))
        .with_context(|| format!("cannot put etcd's data back from {}", copy.display()))?;
    Ok(aside)
}

fn within(copy: &Path) -> PathBuf {
    copy.join("etcd").join(MEMBER)
}

fn duplicate(from: &Path, to: &Path) -> Result<()> {
    files::remove(to)?;
    to.parent().map_or(Ok(()), files::create_private_folder)?;
    let command = Command::new("cp").args(["-aH", "--reflink=auto", "--"]).args([from, to]);
    command.timeout(Duration::from_mins(15)).stdout()?;
    files::sync_disk_of(to)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_copy_stays_and_takes_the_place_of_what_was_spoilt() {
        let folder = tempfile::tempdir().unwrap();
        let (data, destination) = (folder.path().join("data"), folder.path().join("copy"));
        fs::create_dir_all(data.join(MEMBER)).unwrap();
        for content in ["whole", "spoilt"] {
            fs::write(data.join("member/db"), content).unwrap();
            copy(&data, &destination).unwrap();
        }
        let aside = put_back(&data, &destination).unwrap();
        let read = |folder: PathBuf| fs::read_to_string(folder.join("db")).unwrap();
        assert_eq!([data.join(MEMBER), aside].map(read), ["whole", "spoilt"]);
    }

    #[test]
    fn data_that_is_split_or_elsewhere_on_the_host_is_not_copied() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(MEMBER)).unwrap();
        let found = |flag: &str, mounted: &Path| {
            let command = [&format!("--data-dir={}", folder.path().display()), flag];
            folder_of(
                &json!({"spec": {"containers": [{"command": command}], "volumes": [{"hostPath": {"path": mounted}}]}}),
            )
        };
        assert_eq!(found("--name=a", folder.path()).as_deref(), Some(folder.path()));
        assert_eq!(found("--wal-dir=/wal", folder.path()), None);
        assert_eq!(found("--name=a", Path::new("/mnt/other")), None);
    }
}
