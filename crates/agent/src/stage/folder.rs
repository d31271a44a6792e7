//! Binaries from a folder: one on the host, or the one that a source image was copied to.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use refit_protocol::Binary;
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use super::fetch::{LARGEST_BINARY, LARGEST_CHECKSUM, Supplier};
use crate::host::files::Pending;

/// Held open, so that a folder of the container can still be read from the host's namespaces.
pub struct Folder {
    handle: File,
    name: String,
}

impl Folder {
    pub fn open(path: &str, name: String) -> Result<Self> {
        let handle = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("cannot open the folder {name} on the node"))?;
        Ok(Self { handle: handle.into(), name })
    }

    fn file(&self, name: &str) -> Result<Option<File>> {
        // Without NONBLOCK, opening a pipe would wait for ever.
        let file = match openat(&self.handle, name, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            opened => File::from(opened.with_context(|| format!("cannot read {name} in {}", self.name))?),
        };
        let found = file.metadata()?;
        ensure!(
            found.is_file() && found.len() <= LARGEST_BINARY,
            "{name} in {} is not a plain file of at most {} MiB",
            self.name,
            LARGEST_BINARY >> 20
        );
        Ok(Some(file))
    }
}

impl Supplier for Folder {
    fn place(&self, binary: Binary) -> String {
        format!("{}/{binary}", self.name)
    }

    fn checksum(&self, binary: Binary, _: bool) -> Result<Option<String>> {
        let Some(file) = self.file(&format!("{binary}.sha256"))? else { return Ok(None) };
        let text = io::read_to_string(file.take(LARGEST_CHECKSUM));
        text.map(Some).with_context(|| format!("cannot read {}.sha256", self.place(binary)))
    }

    fn copy(&self, binary: Binary, create: &dyn Fn() -> Result<Pending>) -> Result<Pending> {
        let mut file = self.file(binary.name())?.with_context(|| {
            format!("{} has no {binary}; it must hold kubeadm, kubelet and kubectl", self.name)
        })?;
        let mut pending = create()?;
        io::copy(&mut file, &mut pending).with_context(|| format!("cannot copy {}", self.place(binary)))?;
        Ok(pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::fetch::tests::{fetch, sha256};

    fn fetch_from(files: &[(&str, &str)], pins: &[String]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [("kubeadm", "a"), ("kubectl", "c")].iter().chain(files) {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        fetch(&Folder::open(folder.path().to_str().unwrap(), "/new".into()).unwrap(), pins)
    }

    #[test]
    fn a_folder_needs_no_digests() {
        assert_eq!(fetch_from(&[("kubelet", "new")], &[]).unwrap(), "new");
    }

    #[test]
    fn a_checksum_file_counts_even_beside_a_pin() {
        let pin = format!("kubelet={}", sha256("new"));
        let error =
            fetch_from(&[("kubelet", "new"), ("kubelet.sha256", &sha256("other"))], &[pin]).unwrap_err();
        assert!(
            error.starts_with("wrong checksum: /new/kubelet") && error.contains("its .sha256 file"),
            "{error}"
        );
    }

    #[test]
    fn a_pin_holds_on_its_own_architecture_only() {
        let pin = |architecture| [format!("{architecture}/kubelet={}", sha256("other"))];
        assert!(fetch_from(&[("kubelet", "new")], &pin("arm64")).is_ok());
        assert!(fetch_from(&[("kubelet", "new")], &pin("amd64")).unwrap_err().contains("the pinned digest"));
    }

    #[test]
    fn a_missing_binary_is_named() {
        assert!(fetch_from(&[], &[]).unwrap_err().starts_with("/new has no kubelet"));
    }
}
