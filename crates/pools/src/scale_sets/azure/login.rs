//! From an AzureClusterIdentity to a credential.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use refit_azure::{Credential, Error, Secret, Variables};
use refit_runtime::{Cached, Key};
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use crate::scale_sets::view::ClusterIdentity;

/// An object names the file, so it could be anything.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub tenant_id: String,
    pub client_id: String,
    pub proof: Proof,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    FederatedToken,
    ManagedIdentity,
    Secret(Secret),
    Certificate(Secret),
    CertificateFile(String),
    CredentialsFile(String),
}

/// What Azure's managed-identity data plane hands out.
#[derive(Deserialize)]
struct CredentialsFile {
    tenant_id: String,
    client_id: String,
    /// A certificate and its key, in base64.
    client_secret: Secret,
}

impl Login {
    /// The Secret that holds the identity's proof, if its type has one.
    pub fn secret_of(identity: &Cached<ClusterIdentity>) -> Option<Key> {
        let has_one = match identity.spec.r#type.as_str() {
            "ServicePrincipal" | "ManualServicePrincipal" => true,
            "ServicePrincipalCertificate" => identity.spec.cert_path.is_empty(),
            _ => false,
        };
        if has_one { identity.spec.client_secret.seen_from(&identity.id.key) } else { None }
    }

    /// The error goes on from the identity's name.
    pub fn new(identity: &ClusterIdentity, secret: Option<Secret>) -> Result<Self, String> {
        let spec = &identity.spec;
        let secret = secret.ok_or("needs spec.clientSecret");
        let proof = match spec.r#type.as_str() {
            "WorkloadIdentity" => Proof::FederatedToken,
            "UserAssignedMSI" => Proof::ManagedIdentity,
            "ServicePrincipal" | "ManualServicePrincipal" => {
                Proof::Secret(Secret::new(secret?.expose().trim()))
            }
            "ServicePrincipalCertificate" if spec.cert_path.is_empty() => Proof::Certificate(secret?),
            "ServicePrincipalCertificate" => Proof::CertificateFile(spec.cert_path.clone()),
            "UserAssignedIdentityCredential" => {
                Proof::CredentialsFile(spec.user_assigned_identity_credentials_path.clone())
            }
            other => return Err(format!("has the type {other:?}, which Refit does not know")),
        };
        Ok(Self { tenant_id: spec.tenant_id.trim().into(), client_id: spec.client_id.trim().into(), proof })
    }

    /// Reads any file anew, so that a rotated one is noticed.
    pub async fn credential(&self, variables: &Variables) -> Result<Credential, Error> {
        let Self { tenant_id, client_id, proof } = self.clone();
        Ok(match proof {
            Proof::FederatedToken => {
                let token_file = crate::federated_token_file(variables);
                Credential::WorkloadIdentity { tenant_id, client_id, token_file }
            }
            Proof::ManagedIdentity => Credential::managed_identity(Some(&client_id), variables)?,
            Proof::Secret(secret) => Credential::Secret { tenant_id, client_id, secret },
            Proof::Certificate(pem) => Credential::Certificate { tenant_id, client_id, pem },
            Proof::CertificateFile(path) => {
                Credential::Certificate { tenant_id, client_id, pem: text(&read(&path).await?) }
            }
            Proof::CredentialsFile(path) => {
                // A parser's own error could quote the file.
                let malformed =
                    || Error::Invalid(format!("{path} does not hold a managed identity's credentials"));
                let CredentialsFile { tenant_id, client_id, client_secret } =
                    serde_json::from_slice(&read(&path).await?).map_err(|_| malformed())?;
                let pem = BASE64_STANDARD.decode(client_secret.expose()).map_err(|_| malformed())?;
                Credential::Certificate { tenant_id, client_id, pem: text(&pem) }
            }
        })
    }
}

async fn read(path: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(LARGEST_FILE).read_to_end(&mut bytes).await };
    read.await.map_err(|cause| Error::Invalid(format!("cannot read {path}: {cause}")))?;
    Ok(bytes)
}

fn text(bytes: &[u8]) -> Secret {
    Secret::new(String::from_utf8_lossy(bytes))
}
