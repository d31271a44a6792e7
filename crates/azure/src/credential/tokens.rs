//! Access tokens, from `azure_identity`, which caches and renews them.

use std::sync::Arc;
use std::time::Duration;

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{ClientOptions, Context, Request, RetryOptions, Transport};
use azure_identity::{
    ClientAssertionCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use url::Url;

use super::certificate::Signer;
use crate::secret::quotable;
use crate::{Cloud, Credential, Error, Secret};

/// The metadata service's retries would otherwise hold a caller for over a minute.
const DEADLINE: Duration = Duration::from_secs(30);

type Source = Arc<dyn TokenCredential>;

pub(crate) struct Tokens {
    cloud: Cloud,
    credential: Credential,
    http: reqwest::Client,
    source: Mutex<Source>,
}

pub(crate) struct Token {
    pub bearer: Secret,
    pub expires: Timestamp,
    source: Source,
}

impl Tokens {
    pub fn new(cloud: &Cloud, credential: &Credential, http: reqwest::Client) -> Result<Self, Error> {
        let source = Mutex::new(source(cloud, credential, &http)?);
        Ok(Self { cloud: cloud.clone(), credential: credential.clone(), http, source })
    }

    pub async fn get(&self) -> Result<Token, Error> {
        let source = self.source.lock().clone();
        let scope = format!("{}/.default", self.cloud.audience);
        let token = tokio::time::timeout(DEADLINE, source.get_token(&[&scope], None))
            .await
            .map_err(|_| Error::SignIn(format!("no token came within {} s", DEADLINE.as_secs())))?
            .map_err(|error| Error::SignIn(describe(&error, &self.credential)))?;
        let expires = Timestamp::from_second(token.expires_on.unix_timestamp())
            .map_err(|_| Error::SignIn("the token's expiry is out of range".to_owned()))?;
        Ok(Token { bearer: Secret::new(token.token.secret()), expires, source })
    }

    /// Forgets a token that ARM refused. A source cannot be told to, so it is replaced.
    pub fn discard(&self, refused: &Token) -> Result<(), Error> {
        let mut current = self.source.lock();
        if Arc::ptr_eq(&current, &refused.source) {
            *current = source(&self.cloud, &self.credential, &self.http)?;
        }
        Ok(())
    }
}

fn source(cloud: &Cloud, credential: &Credential, http: &reqwest::Client) -> Result<Source, Error> {
    let mut authority = CustomConfiguration::default();
    authority.authority_host = cloud.authority.to_string();
    let mut client_options = ClientOptions {
        cloud: Some(Arc::new(authority.into())),
        transport: Some(Transport::new(Arc::new(http.clone()))),
        retry: RetryOptions::none(),
        ..ClientOptions::default()
    };
    let source = match credential.clone() {
        Credential::WorkloadIdentity { tenant_id, client_id, token_file } => {
            WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions { client_options },
                client_id: Some(client_id),
                tenant_id: Some(tenant_id),
                token_file_path: Some(token_file),
            }))
            .map(|source| source as Source)
        }
        Credential::Secret { tenant_id, client_id, secret } => {
            let options = ClientSecretCredentialOptions { client_options };
            ClientSecretCredential::new(
                &tenant_id,
                client_id,
                secret.expose().to_owned().into(),
                Some(options),
            )
            .map(|source| source as Source)
        }
        Credential::Certificate { tenant_id, client_id, pem } => {
            let signer =
                Signer::new(&pem, &client_id, format!("{}{tenant_id}/oauth2/v2.0/token", cloud.authority))?;
            let options = ClientAssertionCredentialOptions { client_options };
            ClientAssertionCredential::new(tenant_id, client_id, signer, Some(options))
                .map(|source| source as Source)
        }
        Credential::ManagedIdentity { client_id, endpoint } => {
            if let Some(endpoint) = endpoint {
                client_options.per_call_policies.push(Arc::new(SendTo(endpoint)));
            }
            let user_assigned_id = client_id.map(UserAssignedId::ClientId);
            ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                user_assigned_id,
                client_options,
            }))
            .map(|source| source as Source)
        }
    };
    source.map_err(|error| {
        Error::Invalid(format!("the Azure credential is unusable: {}", describe(&error, credential)))
    })
}

/// The outermost message, without its link to a guide, and the root cause.
fn describe(error: &azure_core::Error, credential: &Credential) -> String {
    let message = error.to_string();
    let message = message.split("\nTo troubleshoot").next().unwrap_or_default();
    let root = std::iter::successors(std::error::Error::source(error), |&cause| cause.source()).last();
    let text = match root.map(ToString::to_string) {
        Some(root) if !message.contains(&root) => format!("{message}: {root}"),
        _ => message.to_owned(),
    };
    let proof = match credential {
        Credential::Secret { secret, .. } => Some(secret.clone()),
        Credential::WorkloadIdentity { token_file, .. } => {
            std::fs::read_to_string(token_file).ok().map(|token| Secret::new(token.trim()))
        }
        _ => None,
    };
    quotable(&text, proof.as_slice())
}

/// Moves a request to another origin, since `azure_identity` fixes the metadata service's address.
#[derive(Debug)]
struct SendTo(Url);

#[async_trait::async_trait]
impl Policy for SendTo {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        let mut url = self.0.clone();
        url.set_path(request.url().path());
        url.set_query(request.url().query());
        *request.url_mut() = url;
        next[0].send(context, request, &next[1..]).await
    }
}
