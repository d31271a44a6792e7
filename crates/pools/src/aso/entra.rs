//! Tokens for AKS clusters that have no local accounts, from the credential that ASO uses.

use jiff::{SignedDuration, Timestamp};
use refit_azure::{Cloud, Connector, Credential, Error, Secret, Variables};

use super::view::SecretData;

/// The Entra application that stands for every AKS API server.
const AKS_AUDIENCE: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

const SOONEST_RENEWAL: SignedDuration = SignedDuration::from_secs(30);

const ALLOWED: &str = "REFIT_ASO_IDENTITIES";

/// Holds the operator's own variables, which alone decide what server is asked and what file is read.
#[derive(Clone)]
pub struct Entra(pub Variables);

pub struct Token {
    pub bearer: Secret,
    pub renew_at: Timestamp,
}

impl Entra {
    /// Keeps no client, because a cluster needs a token about once an hour.
    pub async fn token(&self, namespace: &str, secret: &SecretData) -> Result<Token, Error> {
        let cloud = Cloud::from_variables(&self.0)?.with_audience(AKS_AUDIENCE);
        let client = Connector::new(&self.0)?.connect(&cloud, &self.credential(namespace, secret)?)?;
        let (bearer, expires) = client.access_token().await?;
        // The expiry is by the local clock, and the planner judges the renewal by the API server's.
        let local = Timestamp::now();
        Ok(Token {
            bearer,
            renew_at: refit_runtime::clock::now() + local.duration_until(renewal(local, expires)),
        })
    }

    /// In ASO's order.
    fn credential(&self, namespace: &str, secret: &SecretData) -> Result<Credential, Error> {
        let field = |key: &str| secret.get(key).filter(|value| !value.expose().is_empty());
        let id = |key: &str| {
            let id = field(key).ok_or_else(|| Error::Invalid(format!("ASO's credential has no {key}")))?;
            Ok::<_, Error>(id.expose().trim().to_owned())
        };
        let (tenant_id, client_id) = (id("AZURE_TENANT_ID"), id("AZURE_CLIENT_ID")?);
        if let Some(secret) = field("AZURE_CLIENT_SECRET") {
            Ok(Credential::Secret {
                tenant_id: tenant_id?,
                client_id,
                secret: Secret::new(secret.expose().trim()),
            })
        } else if secret.contains_key("AZURE_CLIENT_CERTIFICATE_PASSWORD")
            && field("AZURE_CLIENT_CERTIFICATE").is_none()
        {
            Err(Error::Invalid(
                "ASO's credential must hold its certificate and key as unencrypted PEM".into(),
            ))
        } else if let Some(pem) = field("AZURE_CLIENT_CERTIFICATE") {
            Ok(Credential::Certificate { tenant_id: tenant_id?, client_id, pem: pem.clone() })
        } else if !self.lends(namespace, &client_id) {
            Err(Error::Invalid(format!(
                "ASO's credential names an identity that the namespace {namespace} may not borrow from Refit; \
                 add {namespace}=CLIENT_ID to Refit's {ALLOWED} (the chart's azure.asoIdentities)"
            )))
        } else if field("AUTH_MODE").is_some_and(|mode| mode.expose() == "podidentity") {
            Credential::managed_identity(Some(&client_id), &self.0)
        } else {
            let token_file = crate::federated_token_file(&self.0);
            Ok(Credential::WorkloadIdentity { tenant_id: tenant_id?, client_id, token_file })
        }
    }

    /// Without a proof of its own, a Secret would get the token of any identity that trusts Refit.
    fn lends(&self, namespace: &str, client_id: &str) -> bool {
        let mut pairs =
            self.0.get(ALLOWED).unwrap_or_default().split(',').filter_map(|it| it.split_once('='));
        pairs.any(|(allowed, id)| allowed.trim() == namespace && id.trim().eq_ignore_ascii_case(client_id))
    }
}

/// Leaves a quarter of the token's life for retries, and for Cluster API to pick up the next.
fn renewal(now: Timestamp, expires: Timestamp) -> Timestamp {
    now + (now.duration_until(expires) / 4 * 3).max(SOONEST_RENEWAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(more: &[(&str, &str)]) -> Result<Credential, Error> {
        let fields = [("AZURE_TENANT_ID", "t"), ("AZURE_CLIENT_ID", "c")];
        let secret =
            fields.iter().chain(more).map(|&(key, value)| (key.into(), Secret::new(value))).collect();
        Entra([(ALLOWED, "other=karpenter, own=C")].into_iter().collect()).credential("own", &secret)
    }

    #[test]
    fn a_namespace_borrows_only_the_identities_that_the_operator_allows_it() {
        for mode in ["workloadidentity", "podidentity"] {
            assert!(chosen(&[("AUTH_MODE", mode)]).is_ok());
            let refusal = chosen(&[("AUTH_MODE", mode), ("AZURE_CLIENT_ID", "karpenter")]).unwrap_err();
            assert!(refusal.to_string().contains("add own=CLIENT_ID to Refit's REFIT_ASO_IDENTITIES"));
        }
        assert!(!Entra(Variables::default()).lends("own", "c"));
        let with_proof = chosen(&[("AZURE_CLIENT_ID", "any"), ("AZURE_CLIENT_SECRET", "s\n")]);
        assert!(matches!(with_proof, Ok(Credential::Secret { secret, .. }) if secret.expose() == "s"));
    }

    #[test]
    fn the_secrets_keys_choose_the_credential() {
        assert!(matches!(chosen(&[("AZURE_CLIENT_SECRET", "s")]), Ok(Credential::Secret { .. })));
        assert!(matches!(chosen(&[("AZURE_CLIENT_CERTIFICATE", "p")]), Ok(Credential::Certificate { .. })));
        assert!(matches!(chosen(&[("AUTH_MODE", "podidentity")]), Ok(Credential::ManagedIdentity { .. })));
        assert!(
            chosen(&[("AZURE_CLIENT_CERTIFICATE_PASSWORD", "p")]).unwrap_err().to_string().contains("PEM")
        );
        assert_eq!(
            chosen(&[("AZURE_CLIENT_ID", "")]).unwrap_err().to_string(),
            "ASO's credential has no AZURE_CLIENT_ID"
        );
    }

    #[test]
    fn a_secret_cannot_name_a_file_to_send() {
        let credential = chosen(&[("AZURE_FEDERATED_TOKEN_FILE", "/etc/passwd")]).unwrap();
        assert!(
            matches!(credential, Credential::WorkloadIdentity { token_file, .. } if token_file == *"/var/run/secrets/azure/tokens/azure-identity-token")
        );
    }

    #[test]
    fn a_token_is_renewed_early_but_never_in_a_loop() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        assert_eq!(renewal(at(0), at(3600)), at(2700));
        assert_eq!(renewal(at(100), at(0)), at(130));
    }
}
