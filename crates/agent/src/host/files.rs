//! Writes that a power cut leaves either whole or not done at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::selinux;

const UNFINISHED: &str = "refit-new";

/// A file beside its destination, which it replaces only when committed.
pub struct Pending {
    file: File,
    temporary: PathBuf,
    destination: PathBuf,
    hasher: Sha256,
}

impl Pending {
    pub fn create(destination: &Path) -> Result<Self> {
        let temporary = unfinished(destination);
        remove(&temporary)?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&temporary)
            .with_context(|| format!("cannot create {}", temporary.display()))?;
        Ok(Self { file, temporary, destination: destination.to_owned(), hasher: Sha256::new() })
    }

    /// The digest of what has been written.
    pub fn sha256(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }

    pub fn commit(self, mode: u32) -> Result<()> {
        selinux::copy_label(&self.destination, &self.file)?;
        self.file
            .set_permissions(Permissions::from_mode(mode))
            .and_then(|()| self.file.sync_all())
            .and_then(|()| fs::rename(&self.temporary, &self.destination))
            .with_context(|| format!("cannot write {}", self.destination.display()))?;
        sync_parent(&self.destination)
    }
}

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        fs::remove_file(&self.temporary).ok();
    }
}

pub fn unfinished(destination: &Path) -> PathBuf {
    destination.with_added_extension(UNFINISHED)
}

pub fn is_unfinished(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == UNFINISHED)
}

/// Removes what a [`Pending`] left behind when its process was killed.
pub fn remove_unfinished(destination: &Path) -> Result<()> {
    remove(&unfinished(destination))
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::StorageFull)
}

/// Replaces `destination`, unless the content lacks the `expected` digest. Returns the digest.
pub fn install(
    mut content: impl Read,
    destination: &Path,
    mode: u32,
    expected: Option<&str>,
) -> Result<String> {
    let mut pending = Pending::create(destination)?;
    io::copy(&mut content, &mut pending)
        .with_context(|| format!("cannot write {}", destination.display()))?;
    let sha256 = pending.sha256();
    ensure!(
        expected.is_none_or(|expected| expected == sha256),
        "the copy meant for {} has changed since it was verified",
        destination.display()
    );
    pending.commit(mode)?;
    Ok(sha256)
}

pub fn write(destination: &Path, content: &[u8], mode: u32) -> Result<()> {
    install(content, destination, mode, None).map(drop)
}

/// Gives an existing file new content, through any link and with the mode that it has.
pub fn rewrite(path: &Path, content: &str) -> Result<()> {
    if read_if_present(path)?.as_deref() == Some(content) {
        return Ok(());
    }
    let mode = mode(path)?;
    write(&path.canonicalize()?, content.as_bytes(), mode)
}

/// The plain files in a folder, in order; none if it is missing.
pub fn within(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(entries(folder)?.into_iter().filter(|path| path.is_file()).collect())
}

/// All that a folder holds, in order; nothing if it is missing.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<PathBuf> = listed.with_context(|| format!("cannot list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

pub fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn mode(path: &Path) -> Result<u32> {
    Ok(open(path)?.metadata()?.permissions().mode() & 0o7777)
}

pub fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut hasher, mut buffer) = (open(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer).with_context(|| format!("cannot read {}", path.display()))? {
            0 => return Ok(hex::encode(hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

pub fn has_sha256(path: &Path, expected: &str) -> bool {
    sha256(path).is_ok_and(|found| found == expected)
}

pub fn read_if_present(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Errors give the place and never the text, which may hold a secret.
pub fn read_yaml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = read_if_present(path)? else { return Ok(None) };
    serde_saphyr::from_str(&text).map(Some).map_err(|error| {
        let line = error.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
        anyhow::anyhow!("cannot understand {}{line}", path.display())
    })
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new()
        .mode(0o700)
        .recursive(true)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))?;
    sync_parent(path)
}

/// Removes a file, a link or a whole folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) => Err(error),
    };
    removed.with_context(|| format!("cannot remove {}", path.display()))?;
    sync_parent(path)
}

pub fn sync(path: &Path) -> Result<()> {
    open(path)?.sync_all().with_context(|| format!("cannot sync {}", path.display()))
}

/// For what another program has written.
pub fn sync_disk_of(path: &Path) -> Result<()> {
    rustix::fs::syncfs(open(path)?).with_context(|| format!("cannot sync {}", path.display()))
}

pub fn sync_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), sync)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_with_the_wrong_digest_leaves_no_trace() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kubelet");
        let old = install(&b"old"[..], &path, 0o755, None).unwrap();
        assert!(install(&b"new"[..], &path, 0o755, Some(&old)).is_err());
        assert!(has_sha256(&path, &old));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn what_a_power_cut_left_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kubelet");
        fs::write(folder.path().join("kubelet.refit-new"), "half of a longer file").unwrap();
        write(&path, b"new", 0o750).unwrap();
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), mode(&path).unwrap()), ("new", 0o750));
    }

    #[test]
    fn bad_yaml_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "- 1\n- hunter2\n").unwrap();
        let error = read_yaml::<Vec<u8>>(file.path()).unwrap_err();
        assert_eq!(format!("{error:#}"), format!("cannot understand {} at line 2", file.path().display()));
    }
}
