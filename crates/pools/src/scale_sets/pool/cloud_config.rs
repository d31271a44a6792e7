//! The Secret `<pool>-azure-json`, from which nodes configure Azure's cloud provider.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use refit_runtime::{Cached, Key, Kind};
use serde_json::{Map, Value, json};

use super::Draft;
use crate::scale_sets::azure::{Login, Proof, answer};
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{API_VERSION, OWNED, POOL_KIND};
use crate::scale_sets::snapshot::Place;
use crate::scale_sets::view::{Infrastructure, Pool, decimal};

/// All hold the same text.
const CLOUD_CONFIG_KEYS: [&str; 3] = ["azure.json", "control-plane-azure.json", "worker-node-azure.json"];

pub fn key(pool: &Cached<Pool>) -> Key {
    pool.id.key.beside(format!("{}-azure-json", pool.name()))
}

pub fn store(draft: &mut Draft<'_>, place: &Place<'_>, login: &Login) -> Result<(), Halt> {
    let pool = draft.pool;
    let key = key(pool);
    let cluster = place.cluster.name();
    let existing = draft.snapshot.secret(&key)?;
    // Without the label, it is the user's own.
    if existing.is_some_and(|secret| secret.metadata.label(cluster) != Some(OWNED)) {
        return Ok(());
    }
    let mut config = describe(place.infrastructure, login);
    config.extend(sign_in(draft, login)?);
    let config = Value::Object(config);
    let holds = |name| {
        let text = existing.and_then(|secret| secret.text(name));
        text.and_then(|text| serde_json::from_str::<Value>(text.expose()).ok()).as_ref() == Some(&config)
    };
    if CLOUD_CONFIG_KEYS.into_iter().all(holds) {
        return Ok(());
    }
    let text = BASE64_STANDARD.encode(format!("{config:#}"));
    let data = BTreeMap::from(CLOUD_CONFIG_KEYS.map(|name| (name, &text)));
    let mut secret = json!({"metadata": {"labels": {cluster: OWNED}}, "data": data});
    let write = if let Some(existing) = existing {
        Target::Secret.patch(&existing.id, "patch", secret)
    } else {
        secret["metadata"]["ownerReferences"] = json!([
            {"apiVersion": API_VERSION, "kind": POOL_KIND, "name": pool.name(), "uid": pool.id.uid, "controller": true}
        ]);
        Target::Secret.create(&key, secret, None)
    };
    draft.push(Effect::Write(write));
    Ok(())
}

/// Nodes use the pool's managed identity, or else the cluster's own credential.
fn sign_in(draft: &Draft<'_>, login: &Login) -> Result<Map<String, Value>, Halt> {
    let spec = &draft.pool.spec;
    if spec.has_stray_identities() {
        return Err(Halt::invalid(super::validate::STRAY_IDENTITIES));
    }
    if spec.identity == "UserAssigned" && spec.user_assigned_identities.is_empty() {
        return Err(Halt::invalid(super::validate::NO_IDENTITY));
    }
    let fields = if let Some(id) = spec.user_identities().next() {
        let client_id = answer(draft.snapshot.azure.fresh(draft.now)?.client_id.as_ref(), &id.parse()?)?;
        let client_id =
            client_id.ok_or_else(|| Halt::invalid(format!("the identity {id} does not exist")))?;
        json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": client_id})
    } else if spec.has_system_identity() {
        json!({"useManagedIdentityExtension": true})
    } else if let Proof::Secret(secret) | Proof::Certificate(secret) = &login.proof {
        json!({"aadClientId": login.client_id, "aadClientSecret": secret})
    } else {
        json!({"aadClientId": login.client_id})
    };
    Ok(fields.as_object().cloned().unwrap_or_default())
}

fn describe(infrastructure: &Infrastructure, login: &Login) -> Map<String, Value> {
    let fixed = json!({
        "cloud": infrastructure.environment,
        "tenantId": login.tenant_id,
        "subscriptionId": infrastructure.subscription,
        "resourceGroup": infrastructure.group,
        "securityGroupName": infrastructure.subnet.security_group.name,
        "securityGroupResourceGroup": infrastructure.network_group,
        "location": infrastructure.location,
        "vmType": "vmss",
        "vnetName": infrastructure.network,
        "vnetResourceGroup": infrastructure.network_group,
        "subnetName": infrastructure.subnet.name,
        "routeTableName": infrastructure.subnet.route_table.name,
        "loadBalancerSku": "Standard",
        "loadBalancerName": infrastructure.outbound_balancer,
        "maximumLoadBalancerRuleCount": 250,
        "useManagedIdentityExtension": false,
        "useInstanceMetadata": true,
        "enableVmssFlexNodes": true,
    });
    let mut config = fixed.as_object().cloned().unwrap_or_default();
    for (name, field) in [("extendedLocationType", "type"), ("extendedLocationName", "name")] {
        config.extend(
            infrastructure.extended_location.get(field).map(|value| (name.to_owned(), value.clone())),
        );
    }
    config.extend(settings(&infrastructure.overrides["backOffs"]));
    for limit in infrastructure.overrides["rateLimits"].as_array().into_iter().flatten() {
        match limit["name"].as_str() {
            Some("defaultRateLimit") => config.extend(settings(&limit["config"])),
            Some(name) => drop(config.insert(name.to_owned(), settings(&limit["config"]).into())),
            None => {}
        }
    }
    config
}

/// As CAPZ writes them: quantities become numbers, and what is zero or false is left out.
fn settings(given: &Value) -> Map<String, Value> {
    let plain = |(name, value): (&String, &Value)| {
        let value = match decimal(value) {
            // Printing a whole number drops its fraction, as Go does.
            Some(number) => number.to_string().parse().ok()?,
            None => value.clone(),
        };
        (value != 0 && value != false).then(|| (name.clone(), value))
    };
    given.as_object().into_iter().flatten().filter_map(plain).collect()
}
