//! Binaries from an HTTPS site laid out like the official one.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use refit_protocol::{Binary, Source, Version};
use ureq::Error;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::fetch::{LARGEST_BINARY, LARGEST_CHECKSUM, Supplier};
use crate::host::files::Pending;
use crate::host::http;

const ATTEMPTS: u32 = 3;
const LONGEST_DOWNLOAD: Duration = Duration::from_mins(15);

pub struct Mirror {
    client: ureq::Agent,
    url: String,
    version: Version,
    architecture: String,
    largest_binary: u64,
    retry_pause: Duration,
}

/// The authorities that the host trusts, so that a site's own CA works as it does for its other tools.
pub fn host_roots() -> Result<RootCerts> {
    let found = rustls_native_certs::load_native_certs().certs;
    ensure!(
        !found.is_empty(),
        "the node trusts no certificate authority; install its ca-certificates package"
    );
    Ok(found.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).into())
}

impl Mirror {
    pub fn new(url: &str, version: &Version, architecture: &str, roots: RootCerts) -> Self {
        let settings = http::settings()
            .https_only(true)
            .timeout_global(Some(LONGEST_DOWNLOAD))
            .tls_config(TlsConfig::builder().root_certs(roots).build());
        Self {
            client: http::client(settings),
            url: url.to_owned(),
            version: version.clone(),
            architecture: architecture.to_owned(),
            largest_binary: LARGEST_BINARY,
            retry_pause: Duration::from_secs(2),
        }
    }

    /// `None` if the mirror lacks the file.
    fn request<T>(&self, url: &str, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<Option<T>> {
        let mut attempts = 1;
        loop {
            match attempt() {
                Ok(value) => return Ok(Some(value)),
                Err(Error::StatusCode(404 | 410)) => return Ok(None),
                Err(error) if attempts < ATTEMPTS && may_pass(&error) => sleep(self.retry_pause * attempts),
                Err(error) => bail!("cannot download {url}: {}", explained(&error)),
            }
            attempts += 1;
        }
    }

    fn lacks(&self, binary: Binary) -> anyhow::Error {
        anyhow!(
            "{} has no {} for linux/{} ({} is not found); check the version, or use another --source",
            self.url,
            self.version,
            self.architecture,
            self.place(binary)
        )
    }
}

impl Supplier for Mirror {
    fn place(&self, binary: Binary) -> String {
        Source::download_url(&self.url, &self.version, &self.architecture, binary)
    }

    /// A pin proves more than the mirror's own checksum could, and one of the two is required.
    fn checksum(&self, binary: Binary, is_pinned: bool) -> Result<Option<String>> {
        if is_pinned {
            return Ok(None);
        }
        let (place, url) = (self.place(binary), self.place(binary) + ".sha256");
        let read = || {
            self.client
                .get(&url)
                .call()?
                .into_body()
                .into_with_config()
                .limit(LARGEST_CHECKSUM)
                .read_to_string()
        };
        if let Some(text) = self.request(&url, read)? {
            return Ok(Some(text));
        }
        self.request(&place, || self.client.head(&place).call())?.ok_or_else(|| self.lacks(binary))?;
        bail!(
            "{url} is not found, and a download must have a digest; add the file, or pass --digest {binary}=SHA256"
        )
    }

    fn copy(&self, binary: Binary, create: &dyn Fn() -> Result<Pending>) -> Result<Pending> {
        let url = self.place(binary);
        let download = || {
            let body = self.client.get(&url).call()?.into_body();
            let mut pending = create().map_err(|error| Error::Other(format!("{error:#}").into()))?;
            io::copy(&mut body.into_with_config().limit(self.largest_binary).reader(), &mut pending)?;
            Ok(pending)
        };
        self.request(&url, download)?.ok_or_else(|| self.lacks(binary))
    }
}

fn may_pass(error: &Error) -> bool {
    match error {
        // rustls reports a refused certificate as invalid data.
        Error::Io(error) => !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::StorageFull),
        Error::StatusCode(status) => matches!(status, 408 | 429 | 500..),
        Error::Timeout(_) | Error::HostNotFound | Error::ConnectionFailed | Error::Protocol(_) => true,
        _ => false,
    }
}

/// Never repeats where a redirect led, since that address may be signed.
fn explained(error: &Error) -> String {
    match error {
        Error::RequireHttpsOnly(_) => "it redirects to plain http, which is refused".to_owned(),
        Error::BadUri(_) => "it is, or redirects to, an invalid address".to_owned(),
        Error::BodyExceedsLimit(bytes) => format!("it is larger than the limit of {bytes} bytes"),
        Error::HostNotFound => "the node cannot resolve the host's name".to_owned(),
        Error::StatusCode(status) => format!("the mirror answers with status {status}"),
        other if other.to_string().contains("UnknownIssuer") => {
            "the node does not trust the mirror's certificate; add its authority to the node's trust store"
                .to_owned()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests;
