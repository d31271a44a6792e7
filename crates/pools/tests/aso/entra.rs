//! A cluster without local accounts, against the simulated sign-in.

use anyhow::Result;
use k8s_openapi::ByteString;
use kube::api::{Patch, PatchParams};
use refit_sandbox::azure::{CLIENT_ID, CLIENT_SECRET, TENANT};
use serde_json::{Value, json};

use crate::bed::{Bed, CONTROL_PLANE};

const FROM_ASO: &str = "users: [{name: u, user: {exec: {command: kubelogin}}}]";

pub async fn the_kubeconfig_gets_a_token(bed: &Bed) -> Result<()> {
    let space = bed.namespace("entra").await?;
    let bytes = |text: &str| ByteString(text.into());
    space.add_secret("from-aso", &json!({"config": bytes(FROM_ASO)})).await?;
    let credential = json!({
        "AZURE_TENANT_ID": bytes(TENANT), "AZURE_CLIENT_ID": bytes(CLIENT_ID), "AZURE_CLIENT_SECRET": bytes("not-the-secret"),
    });
    space.add_secret("aso-credential", &credential).await?;
    let secrets = json!({"userCredentials": {"name": "from-aso", "key": "config"}});
    space.add_aks(json!({"aadProfile": {"managed": true}, "disableLocalAccounts": true, "operatorSpec": {"secrets": secrets}})).await?;

    space.play_until(CONTROL_PLANE, "aks", "/status/resources/0/ready", json!(true)).await?;
    let problem = space.problem(CONTROL_PLANE, "aks").await?;
    assert!(
        problem.starts_with("cannot store the Secret") && !problem.contains("not-the-secret"),
        "{problem}"
    );

    let repair = Patch::Merge(json!({"stringData": {"AZURE_CLIENT_SECRET": CLIENT_SECRET}}));
    space.secrets().patch("aso-credential", &PatchParams::default(), &repair).await?;
    space.play_until(CONTROL_PLANE, "aks", "/status/ready", json!(true)).await?;
    let stored = space.secrets().get("aks-kubeconfig").await?.data.unwrap();
    let user = &serde_json::from_slice::<Value>(&stored["value"].0)?["users"][0]["user"];
    assert!(user["exec"].is_null() && user["token"].as_str().is_some_and(|token| !token.is_empty()));
    assert_eq!(bed.azure.tokens_issued(), 1);
    Ok(())
}
