//! Certificates, tokens and kubeconfigs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::ByteString;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

/// Who talks to the API server. Each has its own kubeconfig and request log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// The test or the person, with every right.
    Admin,
    /// The program under test, with every right.
    Refit,
    /// Known to the server, with no rights until a test binds a role to the user `nobody`.
    Nobody,
    /// The controller manager and the scheduler, whose requests are not logged.
    System,
}

impl User {
    pub(super) const ALL: [Self; 4] = [Self::Admin, Self::Refit, Self::Nobody, Self::System];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Refit => "refit",
            Self::Nobody => "nobody",
            Self::System => "system",
        }
    }
}

pub(super) struct Credentials {
    authority: String,
    tokens: [String; User::ALL.len()],
}

impl Credentials {
    /// Writes the files that the servers' flags name.
    pub fn create(folder: &Path) -> Result<Self> {
        // A separate leaf, because rustls refuses a CA's certificate from a server.
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "refit-sandbox");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let mut server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        server.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (server_key, account_key) = (KeyPair::generate()?, KeyPair::generate()?);

        let credentials =
            Self { authority: authority.pem(), tokens: [token()?, token()?, token()?, token()?] };
        let users = User::ALL.map(|user| {
            let group = if user == User::Nobody { "nobody" } else { "system:masters" };
            format!("{},{name},{name},{group}\n", credentials.tokens[user as usize], name = user.name())
        });
        for (file, text) in [
            ("server.crt", server.signed_by(&server_key, &authority)?.pem()),
            ("server.key", server_key.serialize_pem()),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
            ("tokens.csv", users.concat()),
        ] {
            fs::write(folder.join(file), text)?;
        }
        Ok(credentials)
    }

    /// Everything is inline, so the text also serves as a workload cluster's Secret.
    pub fn kubeconfig(&self, user: User, port: u16) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": ByteString(self.authority.clone().into_bytes()),
            }}],
            "users": [{"name": user.name(), "user": {"token": self.tokens[user as usize]}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user.name()}}],
            "current-context": "sandbox",
        });
        format!("{config:#}\n")
    }
}

/// Lets a proxy show the API server's own certificate.
pub(super) fn server_config(folder: &Path) -> Result<ServerConfig> {
    let certificate = CertificateDer::from_pem_slice(&fs::read(folder.join("server.crt"))?)?;
    let key = PrivateKeyDer::from_pem_slice(&fs::read(folder.join("server.key"))?)?;
    Ok(crate::tls::server_config(vec![certificate], key)?)
}

fn token() -> Result<String> {
    let mut bytes = [0; 16];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(hex::encode(bytes))
}

/// A client that reports a refused request at once instead of retrying it.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let connecting = async {
        let file = Kubeconfig::read_from(kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        if config.cluster_url.host() == Some("127.0.0.1") {
            config.proxy_url = None;
        }
        anyhow::Ok(Client::try_from(config)?)
    };
    connecting.await.with_context(|| format!("cannot use the kubeconfig {}", kubeconfig.display()))
}
