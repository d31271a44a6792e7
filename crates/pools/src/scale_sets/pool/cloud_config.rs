//! The Secret `<pool>-azure-json`, from which nodes configure Azure's cloud provider.

use refit_azure::Secret;
use refit_runtime::{Cached, Key};
use serde_json::{Map, Value, json};

use super::Draft;
use crate::scale_sets::azure::{Login, Proof, answer};
use crate::scale_sets::effect::Effect;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{API_VERSION, OWNED, POOL_KIND};
use crate::scale_sets::snapshot::Place;
use crate::scale_sets::view::{Pool, Site, decimal};

/// All hold the same text.
pub const CLOUD_CONFIG_KEYS: [&str; 3] = ["azure.json", "control-plane-azure.json", "worker-node-azure.json"];

pub fn key(pool: &Cached<Pool>) -> Key {
    pool.id.key.beside(format!("{}-azure-json", pool.name()))
}

pub fn store(draft: &mut Draft<'_>, place: &Place<'_>, login: &Login) -> Result<(), Halt> {
    let (pool, key, cluster) = (draft.pool, key(draft.pool), place.cluster.name());
    let existing = draft.snapshot.secret(&key)?;
    // Without the label, it is the user's own.
    if existing.is_some_and(|secret| secret.metadata.label(cluster) != Some(OWNED)) {
        return Ok(());
    }
    let mut config = describe(place.site, login);
    config.extend(sign_in(draft, login)?);
    let config = Value::Object(config);
    let holds = |name| {
        let text = existing.and_then(|secret| secret.text(name));
        text.and_then(|text| serde_json::from_str::<Value>(text.expose()).ok()).as_ref() == Some(&config)
    };
    if CLOUD_CONFIG_KEYS.into_iter().all(holds) {
        return Ok(());
    }
    let mut metadata = json!({"name": key.name, "labels": {cluster: OWNED}});
    if existing.is_none() {
        metadata["ownerReferences"] = json!([
            {"apiVersion": API_VERSION, "kind": POOL_KIND, "name": pool.name(), "uid": pool.id.uid, "controller": true}
        ]);
    }
    let (existing, text) = (existing.map(|secret| secret.id.clone()), Secret::new(format!("{config:#}")));
    draft.push(Effect::StoreCloudConfig { key, existing, metadata, text });
    Ok(())
}

/// Nodes use the pool's managed identity, or else the cluster's own credential.
fn sign_in(draft: &Draft<'_>, login: &Login) -> Result<Map<String, Value>, Halt> {
    let spec = &draft.pool.spec;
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

fn describe(site: &Site, login: &Login) -> Map<String, Value> {
    let fixed = json!({
        "cloud": site.environment,
        "tenantId": login.tenant_id,
        "subscriptionId": site.subscription,
        "resourceGroup": site.group,
        "securityGroupName": site.subnet.security_group.name,
        "securityGroupResourceGroup": site.network_group,
        "location": site.location,
        "vmType": "vmss",
        "vnetName": site.network,
        "vnetResourceGroup": site.network_group,
        "subnetName": site.subnet.name,
        "routeTableName": site.subnet.route_table.name,
        "loadBalancerSku": "Standard",
        "loadBalancerName": site.outbound_balancer,
        "maximumLoadBalancerRuleCount": 250,
        "useManagedIdentityExtension": false,
        "useInstanceMetadata": true,
        "enableVmssFlexNodes": true,
    });
    let mut config = fixed.as_object().cloned().unwrap_or_default();
    for (name, field) in [("extendedLocationType", "type"), ("extendedLocationName", "name")] {
        config.extend(site.extended_location.get(field).map(|value| (name.to_owned(), value.clone())));
    }
    config.extend(settings(&site.overrides["backOffs"]));
    for limit in site.overrides["rateLimits"].as_array().into_iter().flatten() {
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
