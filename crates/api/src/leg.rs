use refit_protocol::{Scope, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// Where one NodeUpdate lies on its node's route.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Leg {
    /// For a worker that skips minor versions: one release of each, oldest first, whose kubeadm runs too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::versions")]
    pub via: Vec<Version>,
    /// The versions that the node goes to after this one, oldest first. Its host is checked for them too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::versions")]
    pub later: Vec<Version>,
    /// What a control plane replaces: with-kubelet (all in one restart, after the drain), before-kubelet (the
    /// static pods, then the drain and the kubelet; the default), kubelet-stays, or etcd alone. With
    /// version-stays, any node is only maintained.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::scope")]
    pub scope: Scope,
    /// A control plane's etcd goes at least to this release, unless kubeadm's configuration pins it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::version")]
    pub etcd_floor: Option<Version>,
}

impl Leg {
    pub fn is_plain(&self) -> bool {
        is_default(self)
    }

    /// Whether both come to the same on the host, in whichever order.
    pub fn is_like(&self, other: &Self) -> bool {
        let Self { via, later, scope, etcd_floor } = self;
        (via, later, etcd_floor) == (&other.via, &other.later, &other.etcd_floor)
            && (*scope == other.scope || (scope.replaces_kubelet() && other.scope.replaces_kubelet()))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
