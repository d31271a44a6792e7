//! Keys that CAPZ and Azure Service Operator fix, and Refit's own.

/// CAPZ's field manager. Under any other name, a field left out of an apply would stay behind.
pub const FIELD_MANAGER: &str = "capz-manager";

/// On CAPZ's kinds: each kind that the object may own, joined by `;`.
pub const OWNED_KINDS: &str = "sigs.k8s.io/cluster-api-provider-azure-owned-aso-kinds";

pub const RECONCILE_POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
pub const CREDENTIAL_FROM: &str = "serviceoperator.azure.com/credential-from";

pub const AGENT_POOL_LABEL: &str = "kubernetes.azure.com/agentpool";

/// On CAPZ's kinds, whose status has no place for a message: what blocks the object.
pub const PROBLEM: &str = "refit.dev/problem";

/// On a kubeconfig Secret that holds a token: when to get the next.
pub const RENEW_AT: &str = "refit.dev/renew-token-at";
