//! Entra's token endpoint and the metadata service's. Any client ID may sign in, given the right proof.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::message::{Outcome, Reply};
use super::{CLIENT_ID, CLIENT_SECRET, FEDERATED_TOKEN, TENANT};

const LIFETIME_SECONDS: i64 = 3599;
/// The audience of the tokens that AKS's API servers take.
const AKS: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
/// The older name of the public Resource Manager, for which Microsoft's Go SDK still asks.
const CLASSIC: &str = "https://management.core.windows.net";
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) type Form = BTreeMap<String, String>;

struct Grant {
    principal: String,
    is_for_aks: bool,
    expires: i64,
}

#[derive(Default)]
pub(super) struct SignIn {
    grants: HashMap<String, Grant>,
    /// Public keys, by their certificate's thumbprint.
    certificates: HashMap<Vec<u8>, Vec<u8>>,
}

impl SignIn {
    pub fn tokens_issued(&self) -> usize {
        self.grants.len()
    }

    pub fn expire_tokens(&mut self) {
        self.grants.values_mut().for_each(|grant| grant.expires = 0);
    }

    pub fn issue_certificate(&mut self) -> Result<String> {
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let certificate = CertificateParams::default().self_signed(&key)?;
        let thumbprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate.der());
        self.certificates.insert(thumbprint.as_ref().to_vec(), key.public_key_raw().to_vec());
        Ok(certificate.pem() + &key.serialize_pem())
    }

    /// Whose token an `Authorization` header carries.
    pub fn principal(&self, authorization: Option<&str>) -> Outcome<String> {
        let Some(token) = authorization.and_then(|header| header.strip_prefix("Bearer ")) else {
            return Err(Reply::error(401, "AuthenticationFailed", "The request has no bearer token."));
        };
        match self.grants.get(token) {
            Some(grant) if grant.is_for_aks => Err(Reply::error(
                401,
                "InvalidAuthenticationTokenAudience",
                "The token is for another service.",
            )),
            Some(grant) if grant.expires > Timestamp::now().as_second() => Ok(grant.principal.clone()),
            Some(_) => Err(Reply::error(401, "ExpiredAuthenticationToken", "The token has expired.")),
            None => Err(Reply::error(401, "InvalidAuthenticationToken", "The token is unknown.")),
        }
    }

    pub fn token(&mut self, origin: &str, tenant: &str, form: &Form) -> Reply {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let (client_id, assertion) = (field("client_id"), field("client_assertion"));
        // MSAL adds scopes of its own.
        let audience =
            field("scope").split(' ').find_map(|it| it.strip_suffix("/.default")).unwrap_or_default();
        let audience = audience.trim_end_matches('/');
        let (status, error, code, problem) = if tenant != TENANT {
            (400, "invalid_request", 90_002, "No such tenant.")
        } else if field("grant_type") != "client_credentials" || client_id.is_empty() {
            (400, "invalid_request", 900_144, "A client_id and the grant client_credentials are needed.")
        } else if ![origin, CLASSIC, AKS].contains(&audience) {
            (400, "invalid_scope", 70_011, "The scope is neither this Resource Manager's nor AKS's.")
        } else if assertion.is_empty() && field("client_secret") != CLIENT_SECRET {
            (401, "invalid_client", 7_000_215, "The client secret is wrong.")
        } else if !assertion.is_empty()
            && (field("client_assertion_type") != JWT_BEARER
                || assertion != FEDERATED_TOKEN && self.verify(assertion, origin, client_id).is_none())
        {
            (401, "invalid_client", 700_027, "The client assertion is not valid.")
        } else {
            let token = self.grant(client_id, audience);
            let body = json!({"token_type": "Bearer", "expires_in": LIFETIME_SECONDS, "access_token": token});
            return Reply::json(200, &body);
        };
        let description = format!("AADSTS{code}: {problem}");
        Reply::json(status, &json!({"error": error, "error_description": description, "error_codes": [code]}))
    }

    pub fn managed_identity_token(&mut self, origin: &str, query: &Form, has_metadata_header: bool) -> Reply {
        let audience = query.get("resource").map_or("", String::as_str);
        if !has_metadata_header || ![origin, AKS].contains(&audience) {
            let problem = "The Metadata header or the resource is wrong.";
            return Reply::json(400, &json!({"error": "invalid_request", "error_description": problem}));
        }
        let token = self.grant(query.get("client_id").map_or(CLIENT_ID, String::as_str), audience);
        let expires_on = (Timestamp::now().as_second() + LIFETIME_SECONDS).to_string();
        let body = json!({"access_token": token, "expires_on": expires_on, "resource": audience, "token_type": "Bearer"});
        Reply::json(200, &body)
    }

    fn grant(&mut self, principal: &str, audience: &str) -> String {
        let token = format!("sandbox-access-token-{}", self.grants.len());
        let expires = Timestamp::now().as_second() + LIFETIME_SECONDS;
        self.grants.insert(
            token.clone(),
            Grant { principal: principal.to_owned(), is_for_aks: audience == AKS, expires },
        );
        token
    }

    /// Checks an assertion that a certificate's key signed.
    fn verify(&self, assertion: &str, origin: &str, client_id: &str) -> Option<()> {
        let bytes = |part: &str| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
        let object = |part| serde_json::from_slice::<Value>(&bytes(part)?).ok();
        let (signed, signature) = assertion.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let (header, claims) = (object(header)?, object(claims)?);
        let key = self.certificates.get(&bytes(header["x5t"].as_str()?)?)?;
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key)
            .verify(signed.as_bytes(), &bytes(signature)?)
            .ok()?;
        let valid = header["alg"] == "RS256"
            && claims["aud"] == token_url(origin)
            && (claims["iss"] == client_id && claims["sub"] == client_id)
            && claims["jti"].is_string()
            && claims["exp"].as_f64()? > Timestamp::now().as_duration().as_secs_f64();
        valid.then_some(())
    }
}

fn token_url(origin: &str) -> String {
    format!("{origin}/{TENANT}/oauth2/v2.0/token")
}

/// Microsoft's libraries read this before they ask for a token.
pub(super) fn discovery(origin: &str) -> Reply {
    let document = json!({
        "issuer": format!("{origin}/{TENANT}/v2.0"),
        "authorization_endpoint": format!("{origin}/{TENANT}/oauth2/v2.0/authorize"),
        "token_endpoint": token_url(origin),
    });
    Reply::json(200, &document)
}

pub(super) fn instance_discovery(origin: &str) -> Reply {
    let endpoint = format!("{origin}/{TENANT}/v2.0/.well-known/openid-configuration");
    Reply::json(200, &json!({"tenant_discovery_endpoint": endpoint, "metadata": []}))
}
