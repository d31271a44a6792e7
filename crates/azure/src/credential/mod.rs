//! Who Refit signs in as. There is no chain of guesses: one credential is chosen, and it works or fails.

mod certificate;
mod tokens;

use std::path::PathBuf;

use url::Url;

pub(crate) use self::tokens::Tokens;
use crate::{Error, Secret, Variables};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Credential {
    WorkloadIdentity {
        tenant_id: String,
        client_id: String,
        token_file: PathBuf,
    },
    Secret {
        tenant_id: String,
        client_id: String,
        secret: Secret,
    },
    Certificate {
        tenant_id: String,
        client_id: String,
        /// The certificate and its unencrypted RSA key.
        pem: Secret,
    },
    ManagedIdentity {
        /// `None` is the system-assigned identity.
        client_id: Option<String>,
        /// The origin to ask in place of the metadata service.
        endpoint: Option<Url>,
    },
}

/// The values of `AZURE_TOKEN_CREDENTIALS`, which Microsoft's SDKs read too.
const MANAGED: &str = "ManagedIdentityCredential";
const WORKLOAD: &str = "WorkloadIdentityCredential";

impl Credential {
    /// A secret, else a certificate, else workload identity, which is the order of Microsoft's SDKs.
    /// Managed identity needs `AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential`.
    pub fn from_variables(variables: &Variables) -> Result<Self, Error> {
        let asked_for = |name| {
            variables.get("AZURE_TOKEN_CREDENTIALS").is_some_and(|value| value.eq_ignore_ascii_case(name))
        };
        if asked_for(MANAGED) {
            return Self::managed_identity(variables.get("AZURE_CLIENT_ID"), variables);
        }
        let tenant_id = variables.require("AZURE_TENANT_ID").map(|id| id.trim().to_owned());
        let client_id = variables.require("AZURE_CLIENT_ID").map(|id| id.trim().to_owned());
        let unless_workload = |name| if asked_for(WORKLOAD) { None } else { variables.get(name) };

        if let Some(secret) = unless_workload("AZURE_CLIENT_SECRET") {
            Ok(Self::Secret {
                tenant_id: tenant_id?,
                client_id: client_id?,
                secret: Secret::new(secret.trim()),
            })
        } else if let Some(path) = unless_workload("AZURE_CLIENT_CERTIFICATE_PATH") {
            let pem = std::fs::read(path).map_err(|cause| {
                Error::Invalid(format!("cannot read AZURE_CLIENT_CERTIFICATE_PATH ({path}): {cause}"))
            })?;
            let pem = Secret::new(String::from_utf8_lossy(&pem));
            Ok(Self::Certificate { tenant_id: tenant_id?, client_id: client_id?, pem })
        } else if let Some(path) = variables.get("AZURE_FEDERATED_TOKEN_FILE") {
            Ok(Self::WorkloadIdentity {
                tenant_id: tenant_id?,
                client_id: client_id?,
                token_file: path.into(),
            })
        } else {
            Err(Error::Invalid(format!(
                "no Azure credential is configured: set AZURE_FEDERATED_TOKEN_FILE, AZURE_CLIENT_SECRET or \
                 AZURE_CLIENT_CERTIFICATE_PATH, or AZURE_TOKEN_CREDENTIALS={MANAGED}"
            )))
        }
    }

    /// Asks `AZURE_POD_IDENTITY_AUTHORITY_HOST` if it is set, and otherwise the metadata service.
    pub fn managed_identity(client_id: Option<&str>, variables: &Variables) -> Result<Self, Error> {
        let endpoint = variables.get("AZURE_POD_IDENTITY_AUTHORITY_HOST").map(Url::parse).transpose();
        let endpoint = endpoint.map_err(|cause| {
            Error::Invalid(format!("AZURE_POD_IDENTITY_AUTHORITY_HOST is not a URL: {cause}"))
        })?;
        Ok(Self::ManagedIdentity { client_id: client_id.map(str::to_owned), endpoint })
    }

    /// Whose buckets its requests draw on.
    pub(crate) fn principal(&self) -> &str {
        match self {
            Self::WorkloadIdentity { client_id, .. }
            | Self::Secret { client_id, .. }
            | Self::Certificate { client_id, .. } => client_id,
            Self::ManagedIdentity { client_id, .. } => client_id.as_deref().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [(&str, &str); 2] = [("AZURE_TENANT_ID", "t"), ("AZURE_CLIENT_ID", "c")];

    fn chosen(more: &[(&str, &str)]) -> Result<Credential, Error> {
        Credential::from_variables(&IDS.iter().chain(more).copied().collect())
    }

    #[test]
    fn managed_identity_is_never_a_fallback() {
        assert!(chosen(&[]).unwrap_err().to_string().starts_with("no Azure credential is configured"));
        assert_eq!(
            chosen(&[("AZURE_TOKEN_CREDENTIALS", MANAGED)]),
            Ok(Credential::ManagedIdentity { client_id: Some("c".into()), endpoint: None })
        );
    }

    #[test]
    fn a_secret_wins_unless_workload_identity_is_asked_for() {
        let variables = [
            ("AZURE_FEDERATED_TOKEN_FILE", "/token"),
            ("AZURE_CLIENT_SECRET", "hunter2"),
            ("AZURE_TOKEN_CREDENTIALS", WORKLOAD),
        ];
        let secret = chosen(&variables[..2]).unwrap();
        assert_eq!(format!("{secret:?}"), r#"Secret { tenant_id: "t", client_id: "c", secret: (hidden) }"#);
        assert!(matches!(chosen(&variables), Ok(Credential::WorkloadIdentity { .. })));
    }

    #[test]
    fn the_newline_that_echo_leaves_in_a_secret_is_no_part_of_it() {
        let echoed = chosen(&[("AZURE_CLIENT_SECRET", "s\n"), ("AZURE_CLIENT_ID", "c\r\n")]);
        assert_eq!(echoed, chosen(&[("AZURE_CLIENT_SECRET", "s")]));
    }

    #[test]
    fn a_missing_variable_is_named() {
        let error = chosen(&[("AZURE_CLIENT_SECRET", "s"), ("AZURE_TENANT_ID", "")]).unwrap_err();
        assert_eq!(error.to_string(), "set the environment variable AZURE_TENANT_ID");
    }
}
