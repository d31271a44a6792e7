//! The server's certificates, which cert-manager and the kubelet replace while it runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

pub struct Certificates {
    /// The certificate chain, its key, and perhaps the clients' CA.
    files: Vec<PathBuf>,
    /// The files as last read, usable or not.
    contents: Result<Vec<Vec<u8>>, String>,
    config: Arc<ServerConfig>,
}

impl Certificates {
    /// `folder` holds `tls.crt` and `tls.key`. With `client_ca`, every caller needs a certificate from it.
    pub fn load(folder: &Path, client_ca: Option<&Path>) -> Result<Self, String> {
        let files = ["tls.crt", "tls.key"].map(|name| folder.join(name));
        let files: Vec<_> = files.into_iter().chain(client_ca.map(Path::to_owned)).collect();
        let contents = read(&files)?;
        Ok(Self { config: configure(&files, &contents)?, files, contents: Ok(contents) })
    }

    /// Reads the files again. While they are half replaced, the last good ones serve.
    pub fn current(&mut self) -> Arc<ServerConfig> {
        let contents = read(&self.files);
        if contents != self.contents {
            match contents
                .as_ref()
                .map_err(String::clone)
                .and_then(|contents| configure(&self.files, contents))
            {
                Ok(config) => {
                    tracing::info!("loaded new certificates for the hooks");
                    self.config = config;
                }
                Err(error) => tracing::warn!("keeping the hooks' old certificates: {error}"),
            }
            self.contents = contents;
        }
        Arc::clone(&self.config)
    }
}

fn read(files: &[PathBuf]) -> Result<Vec<Vec<u8>>, String> {
    let read = |file: &PathBuf| {
        std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))
    };
    files.iter().map(read).collect()
}

fn configure(files: &[PathBuf], contents: &[Vec<u8>]) -> Result<Arc<ServerConfig>, String> {
    let certificates = |place: usize| {
        let found = CertificateDer::pem_slice_iter(&contents[place]).collect::<Result<Vec<_>, _>>().ok();
        found
            .filter(|found| !found.is_empty())
            .ok_or(format!("{} holds no PEM certificate", files[place].display()))
    };
    let chain = certificates(0)?;
    let key = PrivateKeyDer::from_pem_slice(&contents[1]);
    let key = key.map_err(|_| format!("{} holds no PEM private key", files[1].display()))?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = match files.get(2) {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(file) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(2)?);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build();
            verifier.map_err(|error| format!("cannot use {}: {error}", file.display()))?
        }
    };
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map(Arc::new)
        .map_err(|error| format!("cannot use {} with its key: {error}", files[0].display()))
}
