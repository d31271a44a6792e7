//! Files from an HTTPS site laid out like the official one.

use std::io;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use refit_protocol::{Channel, Source, Version};
use ureq::Error;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;

use super::fetch::{LARGEST_BINARY, LARGEST_CHECKSUM, Supplier, Wanted};
use crate::host::files::Pending;
use crate::host::http;

const ATTEMPTS: u32 = 3;
const LONGEST_DOWNLOAD: Duration = Duration::from_mins(15);

pub struct Mirror {
    client: ureq::Agent,
    url: String,
    layout: Layout,
    version: Version,
    architecture: String,
    largest_binary: u64,
    retry_pause: Duration,
}

/// Where a site keeps a release's files.
#[derive(Clone, Copy)]
pub enum Layout {
    /// As Kubernetes does.
    Binaries,
    /// As GitHub does, directly in a folder for the version.
    Archives,
}

impl Mirror {
    pub fn new(
        url: &str,
        layout: Layout,
        version: &Version,
        architecture: &str,
        settings: ConfigBuilder<AgentScope>,
    ) -> Self {
        let settings = settings.https_only(true).timeout_global(Some(LONGEST_DOWNLOAD));
        Self {
            client: http::client(settings),
            url: url.to_owned(),
            layout,
            version: version.clone(),
            architecture: architecture.to_owned(),
            largest_binary: LARGEST_BINARY,
            retry_pause: Duration::from_secs(2),
        }
    }

    pub fn newest(&self, channel: Channel) -> Result<Version> {
        let url = format!("{}/{}", self.url, channel.file());
        let named = self.text(&url)?.with_context(|| format!("{url} is not found"))?.parse().ok();
        named
            .filter(|version| channel.holds(version))
            .with_context(|| format!("{url} names no release of {channel}"))
    }

    /// A short file, if the mirror has it.
    fn text(&self, url: &str) -> Result<Option<String>> {
        self.request(url, || {
            self.client
                .get(url)
                .call()?
                .into_body()
                .into_with_config()
                .limit(LARGEST_CHECKSUM)
                .read_to_string()
        })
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

    fn lacks(&self, name: &str) -> anyhow::Error {
        anyhow!(
            "{} has no {} for linux/{} ({} is not found); check the version, or use another source",
            self.url,
            self.version,
            self.architecture,
            self.place(name)
        )
    }
}

impl Supplier for Mirror {
    fn place(&self, name: &str) -> String {
        let folder = match self.layout {
            Layout::Binaries => Source::binaries_url(&self.url, &self.version, &self.architecture),
            Layout::Archives => Source::archives_url(&self.url, &self.version),
        };
        format!("{folder}/{name}")
    }

    /// A pin proves more than the mirror's own checksum could, and one of the two is required.
    fn checksum(&self, Wanted { name, checksum, pins, how_to_pin }: &Wanted) -> Result<Option<String>> {
        if !pins.is_empty() {
            return Ok(None);
        }
        let (place, url) = (self.place(name), self.place(checksum));
        if let Some(text) = self.text(&url)? {
            return Ok(Some(text));
        }
        self.request(&place, || self.client.head(&place).call())?.ok_or_else(|| self.lacks(name))?;
        bail!("{url} is not found, and a download must have a digest; add the file, or pass {how_to_pin}")
    }

    fn copy(&self, name: &str, create: &dyn Fn() -> Result<Pending>) -> Result<Pending> {
        let url = self.place(name);
        let download = || {
            let body = self.client.get(&url).call()?.into_body();
            let mut pending = create().map_err(|error| Error::Other(format!("{error:#}").into()))?;
            io::copy(&mut body.into_with_config().limit(self.largest_binary).reader(), &mut pending)?;
            Ok(pending)
        };
        self.request(&url, download)?.ok_or_else(|| self.lacks(name))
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
        Error::HostNotFound => "the node cannot resolve the name of the host or its proxy".to_owned(),
        Error::ConnectProxyFailed(reason) if reason.contains("407") => {
            "the proxy wants a user and password, or other ones; see --download-proxy-secret".to_owned()
        }
        Error::StatusCode(status) => format!("the mirror answers with status {status}"),
        other if other.to_string().contains("UnknownIssuer") => {
            "the node does not trust the mirror's certificate; add its authority to the node's trust store, or pass --download-ca"
                .to_owned()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests;
