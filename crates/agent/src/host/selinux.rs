//! SELinux labels. A new file gets its folder's label, and keeps it when it is renamed over another.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr, getxattr, setxattr};
use rustix::io::Errno;

use super::command::Command;

const LABEL: &str = "security.selinux";

/// systemd may run a program of this type, and runs it unconfined.
const PROGRAM: &[u8] = b"system_u:object_r:bin_t:s0\0";

fn is_enabled() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// Gives `new` the label of the file that it is about to replace, if that has one.
pub fn copy_label(old: &Path, new: &File) -> Result<()> {
    copy_attribute(LABEL, old, new)
        .with_context(|| format!("cannot keep the SELinux label of {}", old.display()))
}

/// For a file that replaced none: asks the host's policy.
pub fn label_by_policy(path: &Path) -> Result<()> {
    if is_enabled() {
        Command::new("restorecon").arg(path).stdout()?;
    }
    Ok(())
}

pub fn let_systemd_run(path: &Path) -> Result<()> {
    if is_enabled() {
        setxattr(path, LABEL, PROGRAM, XattrFlags::empty())
            .with_context(|| format!("cannot label {} as bin_t", path.display()))?;
    }
    Ok(())
}

fn copy_attribute(name: &str, old: &Path, new: &File) -> Result<(), Errno> {
    let (mut wanted, mut found) = ([0; 4096], [0; 4096]);
    let wanted = match getxattr(old, name, &mut wanted) {
        Ok(length) => &wanted[..length],
        Err(Errno::NOENT | Errno::NODATA | Errno::NOTSUP) => return Ok(()),
        Err(error) => return Err(error),
    };
    // A file system that is mounted with one label for all its files refuses even that one.
    if fgetxattr(new, name, &mut found).is_ok_and(|length| found[..length] == *wanted) {
        return Ok(());
    }
    fsetxattr(new, name, wanted, XattrFlags::empty())
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    /// Only root may set a real label, so another attribute stands in for it.
    #[test]
    fn a_label_moves_to_the_new_file_and_none_is_no_error() {
        let [old, new] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        copy_attribute("user.label", Path::new("/absent"), new.as_file()).unwrap();
        copy_attribute("user.label", old.path(), new.as_file()).unwrap();

        if setxattr(old.path(), "user.label", b"kubelet_exec_t", XattrFlags::empty()) == Err(Errno::NOTSUP) {
            // The test harness would swallow an `eprintln!`.
            let why = b"SKIPPED: copying a label needs a temporary folder with extended attributes\n";
            return std::io::Write::write_all(&mut std::io::stderr(), why).unwrap();
        }
        copy_attribute("user.label", old.path(), new.as_file()).unwrap();
        let mut found = [0; 14];
        getxattr(new.path(), "user.label", &mut found).unwrap();
        assert_eq!(&found, b"kubelet_exec_t");
    }
}
