//! Brings files into the staging folder. One becomes executable only once its digest is right.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Digest};

use crate::host::files::{self, Pending};
use crate::log;
use crate::state::State;

/// Several times the size of any release's binary.
pub const LARGEST_BINARY: u64 = 512 << 20;
pub const LARGEST_CHECKSUM: u64 = 1024;

/// A file to fetch.
pub struct Wanted {
    pub name: String,
    /// The name of the file beside it that holds its digest.
    pub checksum: String,
    pub pins: Vec<String>,
    pub how_to_pin: String,
}

pub trait Supplier {
    /// Where a file comes from, for messages.
    fn place(&self, name: &str) -> String;

    /// The content of the checksum file, if there is one that counts.
    fn checksum(&self, wanted: &Wanted) -> Result<Option<String>>;

    /// Writes the content into a file that `create` makes anew for each attempt.
    fn copy(&self, name: &str, create: &dyn Fn() -> Result<Pending>) -> Result<Pending>;
}

/// Returns each binary's digest.
pub fn all(
    supplier: &dyn Supplier,
    binaries: &[Binary],
    pins: &[Digest],
    architecture: &str,
    state: &State,
) -> Result<BTreeMap<Binary, String>> {
    files::create_private_folder(&state.staging())?;
    let fetch = |binary: Binary| {
        let pins = pins.iter().filter(|pin| pin.binary == binary && pin.holds_on(architecture));
        let wanted = Wanted {
            name: binary.to_string(),
            checksum: format!("{binary}.sha256"),
            pins: pins.map(|pin| pin.sha256.clone()).collect(),
            how_to_pin: format!("--digest {binary}=SHA256"),
        };
        Ok((binary, one(supplier, &wanted, &state.staged(binary))?))
    };
    binaries.iter().copied().map(fetch).collect()
}

/// Returns the file's digest.
pub fn one(supplier: &dyn Supplier, wanted: &Wanted, destination: &Path) -> Result<String> {
    let place = supplier.place(&wanted.name);
    let mut expected: Vec<_> =
        wanted.pins.iter().map(|pin| (pin.clone(), "the pinned digest".to_owned())).collect();
    if let Some(text) = supplier.checksum(wanted)? {
        let sha256 = digest_in(&text)
            .with_context(|| format!("{} holds no SHA-256 digest", supplier.place(&wanted.checksum)))?;
        expected.push((sha256, format!("its {} file", wanted.checksum.trim_start_matches(&wanted.name))));
    }

    log(format_args!("fetching {place}"));
    let file = supplier.copy(&wanted.name, &|| Pending::create(destination))?;
    let found = file.sha256();
    for (sha256, witness) in expected {
        ensure!(
            found == sha256,
            "wrong checksum: {place} has the SHA-256 {found}, but {witness} says {sha256}; \
             repair the source or correct the digest"
        );
    }
    file.commit(0o700)?;
    Ok(found)
}

/// Reads a bare digest, or a line from `sha256sum`.
fn digest_in(text: &str) -> Option<String> {
    let word = text.split_whitespace().next()?;
    (word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| word.to_ascii_lowercase())
}

#[cfg(test)]
pub mod tests {
    use sha2::{Digest as _, Sha256};

    use super::*;

    pub fn sha256(content: &str) -> String {
        hex::encode(Sha256::digest(content))
    }

    /// The staged kubelet's content, or the error. A failure must leave no kubelet behind.
    pub fn fetch(supplier: &dyn Supplier, pins: &[String]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let state = State { root: folder.path().into() };
        let pins: Vec<_> = pins.iter().map(|pin| pin.parse().unwrap()).collect();
        let result =
            all(supplier, &Binary::ALL, &pins, "amd64", &state).map_err(|error| format!("{error:#}"));
        let kubelet = std::fs::read_to_string(state.staged(Binary::Kubelet));
        assert_eq!(result.is_ok(), kubelet.is_ok(), "{result:?}");
        result.map(|_| kubelet.unwrap())
    }

    #[test]
    fn reads_both_forms_of_checksum_file() {
        let digest = "ab".repeat(32);
        assert_eq!(digest_in(&digest.to_uppercase()), Some(digest.clone()));
        assert_eq!(digest_in(&format!("{digest}  kubelet\r\n")), Some(digest));
        for text in ["", "<html>", "abc"] {
            assert_eq!(digest_in(text), None);
        }
    }
}
