//! Cluster API's MachinePool, which is the same in v1beta1 and v1beta2 as far as pools read it.

use refit_cluster_api::Meta;
use refit_runtime::View;
use serde::Deserialize;

/// On a MachinePool: something other than Cluster API decides its size.
pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct MachinePool {
    pub meta: Meta,
    pub cluster: String,
    pub replicas: Option<i32>,
    pub version: Option<String>,
    pub bootstrap_secret: Option<String>,
    pub failure_domains: Vec<String>,
}

impl MachinePool {
    /// As in Cluster API, the value `false` means nobody.
    pub fn replicas_manager(&self) -> Option<&str> {
        self.meta.annotation(REPLICAS_MANAGED_BY).filter(|manager| *manager != "false")
    }
}

impl View for MachinePool {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    cluster_name: String,
    replicas: Option<i32>,
    failure_domains: Vec<String>,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MachineSpec {
    version: Option<String>,
    bootstrap: Bootstrap,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bootstrap {
    data_secret_name: Option<String>,
}

impl From<Wire> for MachinePool {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let MachineSpec { version, bootstrap } = spec.template.spec;
        Self {
            meta: metadata,
            cluster: spec.cluster_name,
            replicas: spec.replicas,
            version: version.filter(|version| !version.is_empty()),
            bootstrap_secret: bootstrap.data_secret_name.filter(|name| !name.is_empty()),
            failure_domains: spec.failure_domains,
        }
    }
}
