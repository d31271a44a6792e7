//! Keeps `<cluster>-kubeconfig` equal to the kubeconfig that ASO wrote, with a token if it needs one.

use jiff::Timestamp;
use refit_azure::Secret;
use refit_cluster_api::Cluster;
use refit_cluster_api::names::CLUSTER_NAME;
use refit_runtime::{Cached, Key, Wait};
use serde_json::{Value, json};

use super::Draft;
use super::snapshot::beside;
use crate::aso::effect::{Effect, Kubeconfig};
use crate::aso::names::RENEW_AT;
use crate::aso::view::{Resource, SecretView};

pub const KUBECONFIG_KEY: &str = "value";

pub fn secret_of(cluster: &Key) -> Key {
    Key::new(&cluster.namespace, format!("{}-kubeconfig", cluster.name))
}

/// Every Secret that [`keep`] reads. Refit watches no other.
pub fn secrets_read(managed_cluster: &Cached<Resource>, cluster: &Key) -> Vec<Key> {
    let aks = &managed_cluster.aks;
    let source = aks.kubeconfig.as_ref().map(|(name, _)| name);
    let names = source.into_iter().chain(aks.needs_token.then_some(&aks.credential_secret));
    names.map(|name| beside(managed_cluster, name)).chain([secret_of(cluster)]).collect()
}

/// Returns whether the Secret holds a kubeconfig. Until ASO `is_done`, it may not have written its own.
pub fn keep(
    draft: &mut Draft<'_>,
    cluster: &Cached<Cluster>,
    managed_cluster: &Cached<Resource>,
    is_done: bool,
) -> Result<bool, Wait> {
    let (snapshot, aks, key) = (draft.snapshot, &managed_cluster.aks, secret_of(&cluster.id.key));
    let Some((source, source_key)) = &aks.kubeconfig else { return Ok(false) };
    if aks.needs_token && *source == key.name {
        return Err(Wait::blocked(format!(
            "local accounts are off, so Refit has to write the Secret {source} itself; \
             set spec.operatorSpec.secrets.userCredentials of the ManagedCluster to another name"
        )));
    }
    let text = match snapshot.secret(&beside(cluster, source))?.and_then(|it| it.data.get(source_key)) {
        Some(text) => text,
        None if is_done => {
            // Its watch may be a moment behind the ManagedCluster's, so this gets the same patience.
            let missing = format!("ASO has not written the key {source_key} of the Secret {source}");
            draft.halt(Wait::transient(missing));
            return Ok(false);
        }
        None => return Ok(false),
    };

    let stored = snapshot.secret(&key)?.filter(|stored| {
        stored.meta.label(CLUSTER_NAME) == Some(cluster.name())
            && stored.meta.is_owned_by(&draft.object.id.uid)
    });
    let stored_text = stored.and_then(|stored| stored.data.get(KUBECONFIG_KEY));
    let sign_in = if aks.needs_token {
        let renew_at = stored.and_then(|stored| renewal(stored, text));
        if let Some(renew_at) = renew_at.filter(|time| *time > draft.reconcile.now) {
            draft.wake_by(renew_at);
            return Ok(true);
        }
        let name = &aks.credential_secret;
        let credential = snapshot.secret(&beside(cluster, name))?.ok_or_else(|| {
            Wait::blocked(format!("local accounts are off, so Refit needs a token; put ASO's credential in the Secret {name} in this namespace"))
        })?;
        Some(credential.data.clone())
    } else if stored_text == Some(text) {
        return Ok(true);
    } else {
        None
    };
    let (cluster, owner_reference) = (cluster.name().to_owned(), draft.owner_reference());
    let kubeconfig = Kubeconfig { key, cluster, owner_reference, text: text.clone(), sign_in };
    draft.plan.effects.push(Effect::StoreKubeconfig(Box::new(kubeconfig)));
    // Repairing the Secret is no reason to turn unready for a moment.
    Ok(draft.object.status.ready)
}

/// When the stored token is due, if the rest of the stored kubeconfig is `source`.
fn renewal(stored: &SecretView, source: &Secret) -> Option<Timestamp> {
    let rest = |text| with_token(text, &Secret::default()).ok();
    let renew_at = stored.meta.annotation(RENEW_AT)?.parse().ok();
    if stored.data.get(KUBECONFIG_KEY).and_then(rest) == rest(source) { renew_at } else { None }
}

/// Puts `token` in place of the call to `kubelogin`, which Cluster API's controllers cannot run.
pub fn with_token(kubeconfig: &Secret, token: &Secret) -> Result<Secret, &'static str> {
    let unusable = "ASO's kubeconfig is not valid";
    let mut file: Value =
        serde_saphyr::from_str_with_options(kubeconfig.expose(), refit_cluster_api::yaml_limits())
            .map_err(|_| unusable)?;
    for entry in file.get_mut("users").and_then(Value::as_array_mut).ok_or(unusable)? {
        let user = entry.get_mut("user").and_then(Value::as_object_mut).ok_or(unusable)?;
        user.remove("exec");
        user.insert("token".into(), json!(token.expose()));
    }
    // JSON is YAML.
    Ok(Secret::new(file.to_string()))
}
