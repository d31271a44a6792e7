//! Azure makes no VM without a way to sign in. These are ways that nobody can use.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{Error, Secret};

/// The type and the length of the key, as SSH frames them.
const KEY_HEADER: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";

/// Made apart from a plan, which has no randomness of its own.
#[derive(Clone, Debug)]
pub struct Throwaway {
    /// An authorized key in base64. Its private half is dropped.
    pub ssh_public_key: String,
    pub password: Secret,
}

impl Throwaway {
    pub fn generate() -> Result<Self, Error> {
        let no_randomness = |_| Error::Invalid("the system gives no random numbers".to_owned());
        let key =
            [KEY_HEADER, Ed25519KeyPair::generate().map_err(no_randomness)?.public_key().as_ref()].concat();
        let mut random = [0; 48];
        aws_lc_rs::rand::fill(&mut random).map_err(no_randomness)?;
        Ok(Self {
            ssh_public_key: BASE64_STANDARD.encode(format!("ssh-ed25519 {}\n", BASE64_STANDARD.encode(key))),
            // The prefix meets Windows's rules of complexity.
            password: Secret::new(format!("Aa1-{}", BASE64_STANDARD.encode(random))),
        })
    }
}
