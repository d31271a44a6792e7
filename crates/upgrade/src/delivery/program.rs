//! The agent as a file that a command carries.

use std::borrow::Cow;
use std::io::Write;
use std::sync::OnceLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 1_000_000;

/// A static `refit-agent` for Linux.
pub struct Program {
    /// As Nodes name it.
    pub architecture: &'static str,
    bytes: Cow<'static, [u8]>,
    packed: OnceLock<Packed>,
}

struct Packed {
    sha256: String,
    gzip: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is not a 64-bit Linux program for amd64, arm64, ppc64le or riscv64")]
    NoProgram,
    #[error("it needs the building machine's libc; take the static one from `make dist`")]
    Dynamic,
    #[error("it is larger than 64 MiB")]
    TooLarge,
}

impl Program {
    pub const MOST_BYTES: usize = 64 << 20;

    pub fn new(bytes: Cow<'static, [u8]>) -> Result<Self, Unusable> {
        if bytes.len() > Self::MOST_BYTES {
            return Err(Unusable::TooLarge);
        }
        let (architecture, has_interpreter) = elf_header(&bytes).ok_or(Unusable::NoProgram)?;
        if has_interpreter {
            return Err(Unusable::Dynamic);
        }
        Ok(Self { architecture, bytes, packed: OnceLock::new() })
    }

    /// Of the program itself.
    pub(super) fn sha256(&self) -> &str {
        &self.packed().sha256
    }

    /// Joined, they are the program under gzip.
    pub(super) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.packed().gzip.chunks(PART_BYTES)
    }

    fn packed(&self) -> &Packed {
        self.packed.get_or_init(|| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
            let gzip = encoder.write_all(&self.bytes).and_then(|()| encoder.finish());
            // Memory takes every write. An empty result would fail the digest on the node.
            Packed { sha256: hex::encode(Sha256::digest(&self.bytes)), gzip: gzip.unwrap_or_default() }
        })
    }
}

/// The architecture of a little-endian ELF64 file, and whether it names a dynamic linker.
fn elf_header(bytes: &[u8]) -> Option<(&'static str, bool)> {
    const INTERPRETER: usize = 3;
    let number = |at: usize, length: usize| {
        let field = bytes.get(at..at.checked_add(length)?)?;
        field.iter().rev().try_fold(0_usize, |sum, &byte| Some(sum.checked_mul(256)? + usize::from(byte)))
    };
    bytes.strip_prefix(b"\x7fELF\x02\x01")?;
    let architecture = match number(18, 2)? {
        21 => "ppc64le",
        62 => "amd64",
        183 => "arm64",
        243 => "riscv64",
        _ => return None,
    };
    let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let kinds: Option<Vec<_>> =
        (0..entries).map(|it| number(table.checked_add(it * entry_size)?, 4)).collect();
    Some((architecture, kinds?.contains(&INTERPRETER)))
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::Read;

    use super::*;

    pub fn elf(machine: u8, segment: u8, padding: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = b"\x7fELF\x02\x01".to_vec();
        bytes.resize(120, 0);
        (bytes[18], bytes[32], bytes[54], bytes[56], bytes[64]) = (machine, 64, 56, 1, segment);
        bytes.extend((0..padding).map(|_| random.u8(..)));
        bytes
    }

    #[test]
    fn only_a_static_linux_program_is_taken() {
        let verdict = |bytes: Vec<u8>| Program::new(bytes.into()).map(|it| it.architecture);
        assert_eq!(verdict(elf(62, 1, 0)), Ok("amd64"));
        assert_eq!(verdict(elf(183, 1, 0)), Ok("arm64"));
        assert_eq!(verdict(elf(62, 3, 0)), Err(Unusable::Dynamic));
        let mut far = elf(62, 1, 0);
        far[32..40].fill(255);
        for other in [Vec::new(), b"#!/bin/sh".into(), elf(3, 1, 0), elf(62, 1, 0)[..66].into(), far] {
            assert_eq!(verdict(other), Err(Unusable::NoProgram));
        }
    }

    #[test]
    fn the_parts_fit_config_maps_and_join_to_the_program() {
        let bytes = elf(62, 1, PART_BYTES + 1000);
        let program = Program::new(bytes.clone().into()).unwrap();
        let parts: Vec<_> = program.parts().collect();
        assert!(parts.len() == 2 && parts.iter().all(|part| part.len() < 1 << 20));
        let mut joined = Vec::new();
        flate2::read::GzDecoder::new(&parts.concat()[..]).read_to_end(&mut joined).unwrap();
        assert!(joined == bytes);
    }
}
