//! CAPZ's real manager, with the webhooks and the Deployment that clusterctl would give it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::Api;
use kube::api::DeleteParams;
use refit_sandbox::azure::{Azure, LOCATION, Options};
use refit_sandbox::scale_sets::{AZURE_CLUSTER, Fleet, MACHINE_POOL, Pool, deploy_capz};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, ForeignKind, User, wait_until};
use serde_json::{Value, json};

use crate::interop::{Setting, apply, authority_of};
use crate::refit::{Refit, Running};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const WEBHOOK_PORT: u16 = 9443;

/// Its other controllers do not start without these, and get no object of them.
const OTHER_KINDS: [(&str, &str, &str, &str); 9] = [
    (GROUP, "v1beta1", "AzureMachine", "azuremachines"),
    (GROUP, "v1beta1", "AzureMachineTemplate", "azuremachinetemplates"),
    (GROUP, "v1beta1", "AzureManagedMachinePool", "azuremanagedmachinepools"),
    ("resources.azure.com", "v1api20200601", "ResourceGroup", "resourcegroups"),
    ("network.azure.com", "v1api20201101", "VirtualNetwork", "virtualnetworks"),
    ("network.azure.com", "v1api20201101", "VirtualNetworksSubnet", "virtualnetworkssubnets"),
    ("network.azure.com", "v1api20220701", "NatGateway", "natgateways"),
    ("network.azure.com", "v1api20220701", "BastionHost", "bastionhosts"),
    ("network.azure.com", "v1api20220701", "PrivateEndpoint", "privateendpoints"),
];

pub struct Bed<'a> {
    setting: &'a Setting<'a>,
    pub plane: ControlPlane,
    pub fleet: Fleet,
}

impl<'a> Bed<'a> {
    pub async fn start(setting: &'a Setting<'a>, azure: Azure) -> Result<Self> {
        let plane = ControlPlane::start(Controllers::None).await?;
        plane.install_refit().await?;
        let fleet = Fleet::new(&plane, ClusterApi::V1_14, azure)?;
        fleet.install().await?;
        fleet.prepare_for_admission().await?;
        let stand_in = |(group, version, kind, plural)| ForeignKind {
            release: "",
            group,
            version,
            kind,
            plural,
            namespaced: true,
        };
        ForeignKind::install(&plane.client(), &OTHER_KINDS.map(stand_in)).await?;
        for (from, to) in [("server.crt", "tls.crt"), ("server.key", "tls.key")] {
            fs::copy(plane.folder().join(from), plane.folder().join(to))?;
        }
        Ok(Self { setting, plane, fleet })
    }

    /// CAPZ finds no Node whose provider ID has another case than Azure's listing.
    pub async fn azure(options: Options) -> Result<Azure> {
        Azure::start_with(Options { as_public_cloud: true, change_case: false, ..options }).await
    }

    pub fn refit(&self) -> Refit {
        Refit::new(&self.plane, self.fleet.azure.variables())
    }

    /// Its AzureCluster is someone else's to run, since the simulator has little of Azure's networks.
    pub async fn add(&self, namespace: &'a str, replicas: usize, spec: Value) -> Result<Pool<'_>> {
        let site = json!({
            "metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "sandbox"}},
            "spec": {
                "azureEnvironment": "AzurePublicCloud",
                "location": LOCATION,
                "identityRef": {"kind": "AzureClusterIdentity"},
                "networkSpec": {"vnet": {"resourceGroup": namespace}},
            },
        });
        let pool = self.fleet.add_unprovisioned(namespace, replicas, spec).await?;
        pool.patch(AZURE_CLUSTER, namespace, site).await?;
        let labels = json!({"cluster.x-k8s.io/cluster-name": namespace});
        pool.patch(MACHINE_POOL, pool.name, json!({"metadata": {"labels": labels}})).await?;
        pool.provision().await?;
        Ok(pool)
    }

    /// `runs_pools` is its gate `MachinePool`, set the way that docs/scale-set-pools.md does.
    pub async fn start_capz(&self, runs_pools: bool, flags: &str) -> Result<Running> {
        let off = if runs_pools { "" } else { "--feature-gates=MachinePool=false" };
        let arguments = format!(
            "--feature-gates=MachinePool=true,ASOAPI=false {off} {flags} --webhook-port={WEBHOOK_PORT} \
             --health-addr=127.0.0.1:9440 --diagnostics-address=127.0.0.1:8080 --insecure-diagnostics \
             --disable-controllers-or-webhooks=DisableASOSecretController"
        );
        let arguments: Vec<_> = arguments.split_whitespace().collect();
        deploy_capz(&self.plane.client(), &arguments).await?;
        let mut command = Command::new(self.setting.program);
        command.args(arguments).arg("--webhook-cert-dir").arg(self.plane.folder()).env_clear();
        command.env("KUBECONFIG", self.plane.kubeconfig(User::System));
        command.env("SSL_CERT_FILE", self.fleet.azure.authority_file());
        let mut capz = Running::upstream("capz-", &mut command, self.setting.logs)?;
        let listens = async || tokio::net::TcpStream::connect(("127.0.0.1", WEBHOOK_PORT)).await.map(drop);
        capz.during(wait_until("CAPZ serves its webhooks", listens)).await?;
        if runs_pools {
            self.register_webhooks().await?;
        }
        Ok(capz)
    }

    /// Its Deployment stays, as if its pod had crashed.
    pub async fn stop_capz(&self, capz: Running) -> Result<()> {
        let (client, params) = (self.plane.client(), DeleteParams::default());
        let all = kube::api::ListParams::default();
        Api::<MutatingWebhookConfiguration>::all(client.clone()).delete_collection(&params, &all).await?;
        Api::<ValidatingWebhookConfiguration>::all(client).delete_collection(&params, &all).await?;
        drop(capz);
        Ok(())
    }

    async fn register_webhooks(&self) -> Result<()> {
        let authority = authority_of(&self.plane)?;
        let hook = |verb: &str, kind: &str| {
            let path = format!("{verb}-infrastructure-cluster-x-k8s-io-v1beta1-{kind}");
            json!({
                "name": format!("{verb}.{kind}.{GROUP}"),
                "clientConfig": {"url": format!("https://127.0.0.1:{WEBHOOK_PORT}/{path}"), "caBundle": authority},
                "rules": [{
                    "apiGroups": [GROUP], "apiVersions": ["v1beta1"], "resources": [format!("{kind}s")],
                    "operations": ["CREATE", "UPDATE"],
                }],
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            })
        };
        let client = self.plane.client();
        let mutating = json!({"webhooks": [hook("mutate", "azuremachinepool")]});
        apply(&Api::<MutatingWebhookConfiguration>::all(client.clone()), "capz", mutating).await?;
        let validating = ["azuremachinepool", "azuremachinepoolmachine"].map(|kind| hook("validate", kind));
        apply(&Api::<ValidatingWebhookConfiguration>::all(client), "capz", json!({"webhooks": validating}))
            .await?;
        wait_until("the webhooks are in force", async || self.fleet.refuses_bad_pools().await).await
    }
}
