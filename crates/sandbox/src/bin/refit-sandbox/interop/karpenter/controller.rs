//! Karpenter's real controller, which launches its VMs in the simulator. Only the kubelets are played.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::PostParams;
use refit_sandbox::azure::{Azure, Options, PUBLIC_HOSTS, group_id};
use refit_sandbox::karpenter::{Karpenter, Launch, NODE_CLAIM, NODE_CLASS, NODE_GROUP};
use refit_sandbox::{ControlPlane, Controllers, ForeignKind, User, wait_until};
use serde_json::{Value, json};

use crate::interop::{Setting, authority_of, kubeconfig_of};
use crate::refit::{Refit, Running};

/// Not Refit's, so that Azure's log tells them apart.
pub const KARPENTERS_CLIENT: &str = "44444444-4444-4444-8444-444444444444";
pub const SIZE: &str = "Standard_D2s_v5";
const NODE_POOL: ForeignKind = ForeignKind { kind: "NodePool", plural: "nodepools", ..NODE_CLAIM };
const NODE_OVERLAY: ForeignKind = ForeignKind {
    release: "",
    version: "v1alpha1",
    kind: "NodeOverlay",
    plural: "nodeoverlays",
    ..NODE_CLAIM
};
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Bed<'a> {
    setting: &'a Setting<'a>,
    pub plane: ControlPlane,
    pub karpenter: Karpenter,
}

impl<'a> Bed<'a> {
    pub async fn start(setting: &'a Setting<'a>, options: Options) -> Result<Self> {
        let plane = ControlPlane::start(Controllers::None).await?;
        plane.install_refit().await?;
        ForeignKind::install(&plane.client(), &[NODE_CLASS, NODE_CLAIM, NODE_POOL, NODE_OVERLAY]).await?;
        let azure = Azure::start_with(Options { as_public_cloud: true, ..options }).await?;
        let capabilities = [
            ("vCPUs", "2"),
            ("MemoryGB", "8"),
            ("CpuArchitectureType", "x64"),
            ("HyperVGenerations", "V1,V2"),
            ("PremiumIO", "True"),
        ];
        azure.add_vm_size(SIZE, &capabilities)?;
        let network = format!("{}/providers/Microsoft.Network", group_id(NODE_GROUP));
        azure.put(&format!("{network}/networkSecurityGroups/aks-agentpool-12345678-nsg"), json!({}))?;

        // It reads these whatever its kubeconfig says.
        fs::create_dir_all(ACCOUNT)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        fs::write(format!("{ACCOUNT}/token"), text(&kubeconfig_of(&plane)?["users"][0]["user"]["token"]))?;
        fs::write(format!("{ACCOUNT}/ca.crt"), BASE64_STANDARD.decode(text(&authority_of(&plane)?))?)?;
        Ok(Self { setting, karpenter: Karpenter::new(&plane.client(), azure)?, plane })
    }

    /// It gets a credential, and no setting of Karpenter's.
    pub fn refit(&self) -> Refit {
        let mut variables = self.karpenter.azure.variables();
        variables.retain(|(name, _)| name != "AZURE_SUBSCRIPTION_ID");
        Refit::new(&self.plane, variables)
    }

    /// Also writes its Deployment.
    pub async fn start_karpenter(&self, launch: &Launch) -> Result<Running> {
        self.karpenter.deploy(launch).await?;
        let server = kubeconfig_of(&self.plane)?["clusters"][0]["cluster"]["server"].take();
        let server = server.as_str().unwrap_or_default();
        let port = server.rsplit(':').next().unwrap_or_default();
        let mut variables = self.karpenter.variables(launch);
        variables
            .retain(|(name, _)| !["AZURE_AUTHORITY_HOST", "AZURE_CLIENT_SECRET"].contains(&name.as_str()));
        // With the port spelled out it no longer takes this for the public cloud, whose prices it would look up.
        let cloud = json!({
            "name": "AzurePublicCloud",
            "resourceManagerEndpoint": format!("https://{}:443", PUBLIC_HOSTS[0]),
            "activeDirectoryEndpoint": format!("https://{}", PUBLIC_HOSTS[1]),
            "tokenAudience": self.karpenter.azure.endpoint(),
        });
        let cloud_file = self.plane.folder().join("cloud.json");
        fs::write(&cloud_file, cloud.to_string())?;
        variables.push(("AZURE_ENVIRONMENT_FILEPATH".into(), cloud_file.display().to_string()));
        let mut command = Command::new(self.setting.program);
        command.env_clear().envs(variables).env("KUBECONFIG", self.plane.kubeconfig(User::System)).envs([
            // This one credential, and no chain.
            ("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential"),
            ("AZURE_CLIENT_ID", KARPENTERS_CLIENT),
            ("SYSTEM_NAMESPACE", "kube-system"),
            ("CLUSTER_ENDPOINT", "https://sandbox-12345678.hcp.refit.test:443"),
            ("KUBELET_BOOTSTRAP_TOKEN", "abcdef.0123456789abcdef"),
            ("SSH_PUBLIC_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAAA=="),
            ("VNET_GUID", KARPENTERS_CLIENT),
            ("ARM_RESOURCE_GROUP", "cluster"),
            ("DNS_SERVICE_IP", "10.0.0.10"),
            ("DISABLE_LEADER_ELECTION", "true"),
            ("ENABLE_AZURE_SDK_LOGGING", "false"),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", port),
        ]);
        Running::upstream("karpenter-", &mut command, self.setting.logs)
    }

    /// A `NodePool` that replaces nothing, so that drift stays there to be seen.
    pub async fn add_pool(&self, name: &str, class: &str) -> Result<()> {
        let disruption = json!({"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]});
        let spec = json!({"template": {"spec": claim_spec(class)}, "disruption": disruption});
        NODE_POOL
            .create(&self.plane.client(), "", json!({"metadata": {"name": name}, "spec": spec}))
            .await
            .map(drop)
    }

    pub async fn add_class(&self, name: &str, launch: &Launch) -> Result<()> {
        let class =
            json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": launch.class_spec()});
        NODE_CLASS.create(&self.plane.client(), "", class).await?;
        if NODE_POOL.api(&self.plane.client(), "").get_opt(pool_of(name)).await?.is_some() {
            return Ok(());
        }
        self.add_pool(pool_of(name), name).await
    }

    /// Has Karpenter launch a VM for the class.
    pub async fn launch(&self, class: &str, name: &str) -> Result<Value> {
        wait_until("the class has images", async || self.version(class).await).await?;
        let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": pool_of(class)}});
        NODE_CLAIM
            .create(&self.plane.client(), "", json!({"metadata": metadata, "spec": claim_spec(class)}))
            .await?;
        self.until_condition(name, "Launched", true).await
    }

    /// And plays its kubelet.
    pub async fn launch_and_join(&self, class: &str, name: &str) -> Result<()> {
        let claim = self.launch(class, name).await?;
        let mut node = self.node_of(name, &claim["status"]["providerID"]);
        node["spec"]["taints"] = json!([{"key": "karpenter.sh/unregistered", "effect": "NoExecute"}]);
        self.create_node(node).await?;
        self.until_condition(name, "Registered", true).await.map(drop)
    }

    pub fn node_of(&self, claim: &str, provider_id: &Value) -> Value {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": jiff::Timestamp::now()});
        json!({
            "metadata": {"name": format!("aks-{claim}")},
            "spec": {"providerID": provider_id},
            "status": {"conditions": [ready], "nodeInfo": {"kubeletVersion": self.plane.new_version().to_string()}},
        })
    }

    pub async fn create_node(&self, node: Value) -> Result<()> {
        Api::<Node>::all(self.plane.client())
            .create(&PostParams::default(), &serde_json::from_value(node)?)
            .await?;
        Ok(())
    }

    pub async fn class(&self, name: &str) -> Result<Value> {
        Ok(json!(self.karpenter.classes.get(name).await?))
    }

    pub async fn claim(&self, name: &str) -> Result<Value> {
        Ok(json!(self.karpenter.claims.get(name).await?))
    }

    pub async fn patch_class(&self, name: &str, patch: Value) -> Result<()> {
        NODE_CLASS.patch(&self.plane.client(), "", name, patch).await
    }

    /// Of the class's first image.
    pub async fn version(&self, class: &str) -> Result<String> {
        let class = self.class(class).await?;
        let id = class["status"]["images"][0]["id"].as_str();
        Ok(id
            .and_then(|id| id.rsplit('/').next())
            .with_context(|| format!("it is {}", class["status"]))?
            .to_owned())
    }

    pub async fn until_condition(&self, name: &str, condition: &str, holds: bool) -> Result<Value> {
        wait_until(&format!("{condition} is {holds} for the claim {name}"), async || {
            let claim = self.claim(name).await?;
            ensure!(is_true(&claim, condition) == holds, "it is {}", claim["status"]["conditions"]);
            Ok(claim)
        })
        .await
    }
}

/// Each class has its own `NodePool`, but for the two that are compared: its name is in their claims' hashes.
fn pool_of(class: &str) -> &str {
    if super::SIDES.contains(&class) { "compared" } else { class }
}

pub fn is_true(object: &Value, condition: &str) -> bool {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.any(|it| it["type"] == condition && it["status"] == "True")
}

fn claim_spec(class: &str) -> Value {
    json!({
        "nodeClassRef": {"group": NODE_CLASS.group, "kind": NODE_CLASS.kind, "name": class},
        "requirements": [
            {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]},
            {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        ],
        "expireAfter": "Never",
    })
}
