//! Which certificate a server really presents.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

const TIMEOUT: Duration = Duration::from_secs(3);

/// Fails unless the server at `address` presents the certificate in `file`, which `authority` has signed.
pub fn serves(address: SocketAddr, file: &Path, authority: &Path) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(authority)?.flatten());
    let settings = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let settings = settings.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut connection =
        ClientConnection::new(Arc::new(settings.with_no_client_auth()), address.ip().into())?;
    let mut socket = TcpStream::connect_timeout(&address, TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    // etcd goes on to refuse a client that has no certificate.
    let handshake = connection.complete_io(&mut socket);
    let Some(served) = connection.peer_certificates().and_then(<[_]>::first) else {
        return handshake.map_err(anyhow::Error::from).and(None.context("it presents no certificate"));
    };
    ensure!(
        *served == CertificateDer::from_pem_file(file)?,
        "it presents another certificate than {}",
        file.display()
    );
    Ok(())
}
