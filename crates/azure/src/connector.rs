use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::{Host, Url};

use crate::credential::Tokens;
use crate::pacing::Pacer;
use crate::{Client, Cloud, Credential, Error, Kind, Method, Variables};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// ARM itself gives a provider 60 s to answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

/// What all clients in a process share: connections, and Azure's rate limits. Make one and clone it.
#[derive(Clone)]
pub struct Connector {
    proxied: reqwest::Client,
    direct: reqwest::Client,
    pub(crate) pacer: Arc<Pacer>,
    /// In place of the built-in preview, which AKS retires after about a year.
    pub(crate) aks_api_version: Option<Arc<str>>,
    pub(crate) observer: Arc<dyn Fn(&Exchange) + Send + Sync>,
}

/// One request to ARM, for metrics. Nothing in it names a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exchange {
    /// `None` for the poll of an operation.
    pub kind: Option<Kind>,
    pub method: Method,
    /// `None` if no answer came; 429 if it was throttled.
    pub status: Option<u16>,
    /// How long pacing held it back.
    pub waited: Duration,
    pub took: Duration,
}

impl Connector {
    /// Trusts the certificates in `SSL_CERT_FILE`, or else the system's.
    /// `REFIT_AZURE_PACING=off` is for servers that have none of Azure's limits.
    pub fn new(variables: &Variables) -> Result<Self, Error> {
        let paced = match variables.get("REFIT_AZURE_PACING") {
            None | Some("on") => true,
            Some("off") => false,
            Some(_) => return Err(Error::Invalid("REFIT_AZURE_PACING must be on or off".to_owned())),
        };
        let tls = tls(variables.get("SSL_CERT_FILE"))?;
        let builder = || {
            reqwest::Client::builder()
                .tls_backend_preconfigured(tls.clone())
                // A redirect could lead a token or a client secret anywhere.
                .redirect(reqwest::redirect::Policy::none())
                .user_agent(concat!("refit/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REQUEST_TIMEOUT)
        };
        let unbuilt = |cause| Error::Invalid(format!("cannot make an HTTP client: {cause}"));
        Ok(Self {
            proxied: builder().build().map_err(unbuilt)?,
            direct: builder().no_proxy().build().map_err(unbuilt)?,
            pacer: Arc::new(Pacer::new(paced)),
            aks_api_version: variables.get("REFIT_AKS_API_VERSION").map(|version| version.trim().into()),
            observer: Arc::new(|_| {}),
        })
    }

    /// Clients made from now on call `observer` after each request.
    pub fn observed_by(self, observer: impl Fn(&Exchange) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    /// Sends nothing yet. Keep the client, because it holds the token.
    pub fn connect(&self, cloud: &Cloud, credential: &Credential) -> Result<Client, Error> {
        let sign_in = match credential {
            Credential::ManagedIdentity { .. } => self.direct.clone(),
            _ => self.http(&cloud.authority),
        };
        let tokens = Tokens::new(cloud, credential, sign_in)?;
        Ok(Client::new(self.clone(), cloud.clone(), credential.principal(), tokens))
    }

    /// Connects to the cloud, and with the credential, that the `AZURE_*` variables name.
    pub fn connect_from(&self, variables: &Variables) -> Result<Client, Error> {
        self.connect(&Cloud::from_variables(variables)?, &Credential::from_variables(variables)?)
    }

    /// `HTTPS_PROXY` applies to everything but loopback.
    pub(crate) fn http(&self, url: &Url) -> reqwest::Client {
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        if loopback { self.direct.clone() } else { self.proxied.clone() }
    }
}

fn tls(authorities: Option<&str>) -> Result<rustls::ClientConfig, Error> {
    let certificates = match authorities {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|cause| Error::Invalid(format!("cannot read SSL_CERT_FILE ({path}): {cause}")))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(Error::Invalid(
            "no certificate authority is trusted: point SSL_CERT_FILE at a PEM bundle".into(),
        ));
    }
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::Invalid(format!("cannot set up TLS: {cause}")))?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}
