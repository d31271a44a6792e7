//! What CAPZ's webhooks accept and refuse. Both they and the chart's admission policy are held to it.

use anyhow::{Result, ensure};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::{CHILD, Fleet, POOL, SIZES};
use crate::azure::LOCATION;

const NAMESPACE: &str = "admission";
const NAME: &str = "workers";
const GUID: &str = "aaaaaaaa-0000-4000-8000-000000000000";
const IDENTITY: &str =
    "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/a";

fn template(fields: &Value) -> Value {
    json!({"template": fields})
}

fn system(role: &str) -> Value {
    let role = json!({"name": role, "scope": "/subscriptions/s", "definitionID": "/roles/r"});
    json!({"identity": "SystemAssigned", "systemAssignedIdentityRole": role})
}

/// Changes to a plain spec, and whether a new pool may have each.
fn creations() -> Vec<(Value, bool)> {
    let disk = |fields: Value| template(&json!({"osDisk": fields}));
    let image = |fields: Value| template(&json!({"image": fields}));
    let boot = |fields: Value| template(&json!({"diagnostics": {"boot": fields}}));
    let rolling = |surge, unavailable| json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
    let users = |identity: &str, id: &str| json!({"identity": identity, "userAssignedIdentities": [{"providerID": id}]});
    let (set, uri) = (json!({"id": "/set"}), json!({"storageAccountURI": "https://a.test"}));
    let gallery = json!({"gallery": "g", "name": "n", "version": "1"});
    let mut stray_role = system(GUID);
    stray_role["identity"] = json!("None");
    vec![
        (json!({}), true),
        (users("UserAssigned", IDENTITY), true),
        (users("None", IDENTITY), false),
        (users("UserAssigned", "nonsense"), false),
        (json!({"identity": "UserAssigned"}), false),
        (system(GUID), true),
        (system("no-guid"), false),
        (stray_role, false),
        (rolling(0, 1), true),
        (rolling(0, 0), false),
        (image(json!({"computeGallery": gallery})), true),
        (image(json!({})), false),
        (image(json!({"id": ""})), false),
        (image(json!({"id": "a", "computeGallery": gallery})), false),
        (
            image(
                json!({"computeGallery": {"gallery": "g", "name": "n", "version": "1", "resourceGroup": "r"}}),
            ),
            false,
        ),
        (template(&json!({"terminateNotificationTimeout": 15})), true),
        (template(&json!({"terminateNotificationTimeout": 4})), false),
        (template(&json!({"terminateNotificationTimeout": 16})), false),
        (template(&json!({"sshPublicKey": "ssh-rsa not base64"})), false),
        (template(&json!({"subnetName": "a"})), true),
        (template(&json!({"subnetName": "a", "networkInterfaces": [{"subnetName": "b"}]})), false),
        (disk(json!({"diskSizeGB": 2048, "managedDisk": {"storageAccountType": "Premium_LRS"}})), true),
        (disk(json!({"diskSizeGB": 2049})), false),
        (disk(json!({"managedDisk": {}})), false),
        (disk(json!({"managedDisk": {"storageAccountType": "Premium"}})), false),
        (disk(json!({"managedDisk": {"storageAccountType": "UltraSSD_LRS"}})), false),
        (
            disk(json!({
                "diffDiskSettings": {"option": "Local"},
                "managedDisk": {"storageAccountType": "Standard_LRS", "diskEncryptionSet": set},
            })),
            false,
        ),
        (
            disk(
                json!({"managedDisk": {"storageAccountType": "Standard_LRS", "securityProfile": {"diskEncryptionSet": set}}}),
            ),
            false,
        ),
        (boot(json!({"storageAccountType": "UserManaged", "userManaged": uri})), true),
        (boot(json!({"storageAccountType": "UserManaged"})), false),
        (boot(json!({"storageAccountType": "Managed", "userManaged": uri})), false),
    ]
}

/// A kind, its first spec, a change, and whether that is allowed.
fn updates() -> Vec<(&'static str, Value, Value, bool)> {
    let extension = |value: Value| template(&json!({"disableVMBootstrapExtension": value}));
    let id = |text: &str| json!({"providerID": text});
    vec![
        (POOL, json!({}), extension(json!(false)), true),
        (POOL, extension(json!(false)), extension(json!(true)), false),
        (POOL, extension(json!(false)), extension(Value::Null), false),
        (POOL, system(GUID), system(&GUID.replace('a', "b")), false),
        (POOL, json!({}), template(&json!({"vmSize": SIZES[1]})), true),
        (CHILD, id(""), id("azure:///a"), true),
        (CHILD, id("azure:///a"), id("azure:///b"), false),
    ]
}

impl Fleet {
    /// CAPZ's webhook looks up a pool's MachinePool and Cluster, so those must be there first.
    pub async fn prepare_for_admission(&self) -> Result<()> {
        self.add_unprovisioned(NAMESPACE, 0, json!({})).await?.delete(POOL, NAME).await
    }

    /// Whether either kind of admission is in force yet.
    pub async fn refuses_bad_pools(&self) -> bool {
        self.admits(POOL, &json!({"identity": "UserAssigned"}), None).await.is_ok_and(|admits| !admits)
    }

    pub async fn verify_admission(&self) -> Result<()> {
        let creations = creations().into_iter().map(|(spec, is_allowed)| (POOL, spec, None, is_allowed));
        let updates = updates()
            .into_iter()
            .map(|(kind, spec, change, is_allowed)| (kind, spec, Some(change), is_allowed));
        let mut wrong = Vec::new();
        for (kind, spec, change, is_allowed) in creations.chain(updates) {
            if self.admits(kind, &spec, change.as_ref()).await? != is_allowed {
                wrong.push(format!("{kind} {spec} {}: allowed should be {is_allowed}", json!(change)));
            }
        }
        ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
        Ok(())
    }

    /// A refusal by anything else, such as the schema, is an error.
    async fn admits(&self, kind: &str, fields: &Value, change: Option<&Value>) -> Result<bool> {
        let mut spec = match kind {
            POOL => {
                json!({"location": LOCATION, "template": {"vmSize": SIZES[0], "osDisk": {"osType": "Linux"}}})
            }
            _ => json!({}),
        };
        json_patch::merge(&mut spec, fields);
        let (kind, name) = (self.kind(kind)?, NAME);
        let object = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}, "spec": spec});
        let api = kind.api(&self.client, NAMESPACE);
        let params = PostParams { dry_run: change.is_none(), ..PostParams::default() };
        let mut outcome = api.create(&params, &serde_json::from_value(object)?).await;
        if let Some(change) = change {
            outcome?;
            outcome = api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": change}))).await;
            api.delete(name, &DeleteParams::default()).await?;
        }
        match outcome {
            Err(kube::Error::Api(status))
                if status.message.contains("denied") && !status.message.contains("resulted in error") =>
            {
                Ok(false)
            }
            outcome => Ok(outcome.map(|_| true)?),
        }
    }
}
