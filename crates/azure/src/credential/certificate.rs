//! Signs client assertions. `azure_identity` can too, but only by linking OpenSSL.

use std::fmt;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::rand::{SystemRandom, fill};
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use azure_core::error::ErrorKind;
use azure_core::http::ClientMethodOptions;
use azure_identity::ClientAssertion;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use crate::{Error, Secret};

const LIFETIME_SECONDS: i64 = 600;

pub(super) struct Signer {
    key: RsaKeyPair,
    thumbprint: String,
    client_id: String,
    token_url: String,
}

impl Signer {
    pub fn new(pem: &Secret, client_id: &str, token_url: String) -> Result<Self, Error> {
        let unusable = |problem| {
            Error::Invalid(format!(
                "the client certificate {problem}: give PEM text with the certificate and its unencrypted RSA \
                 key (`openssl pkcs12 -nodes` converts a .pfx file)"
            ))
        };
        let pem = pem.expose().as_bytes();
        let key = match PrivateKeyDer::from_pem_slice(pem) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        let key = key.ok_or_else(|| unusable("has no usable key"))?;
        // A chain may come in any order; the leaf is the one that holds the key's public half.
        let public = key.public_key().as_ref();
        let leaf = CertificateDer::pem_slice_iter(pem)
            .flatten()
            .find(|certificate| certificate.windows(public.len()).any(|bytes| bytes == public))
            .ok_or_else(|| unusable("does not match its key"))?;
        let thumbprint = BASE64.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &leaf));
        Ok(Self { key, thumbprint, client_id: client_id.to_owned(), token_url })
    }

    fn assertion(&self) -> Result<String, aws_lc_rs::error::Unspecified> {
        let mut nonce = [0; 16];
        fill(&mut nonce)?;
        let now = Timestamp::now().as_second();
        let header = json!({"alg": "RS256", "typ": "JWT", "x5t": self.thumbprint});
        let claims = json!({
            "aud": self.token_url,
            "iss": self.client_id,
            "sub": self.client_id,
            "jti": BASE64.encode(nonce),
            "nbf": now,
            "exp": now + LIFETIME_SECONDS,
        });
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

#[async_trait::async_trait]
impl ClientAssertion for Signer {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        self.assertion().map_err(|_| {
            azure_core::Error::with_message(ErrorKind::Credential, "cannot sign with the certificate's key")
        })
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("thumbprint", &self.thumbprint).finish_non_exhaustive()
    }
}
