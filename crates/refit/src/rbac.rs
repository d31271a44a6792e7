//! The rights that each family of controllers needs in the cluster that it runs in.
//!
//! `make generate` writes the chart's roles from these, and the API-server tests run under them.

use clap::ValueEnum;

use crate::args::Controllers;

/// One RBAC rule, and the reason for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Right {
    pub group: &'static str,
    /// As in RBAC: `nodes`, `pods/eviction`, or a path that is no resource, such as `/metrics`.
    pub resources: &'static [&'static str],
    pub verbs: &'static [&'static str],
    /// The one object that it covers, if not all.
    pub name: Option<&'static str>,
    /// Whether Refit's own namespace is enough.
    pub own_namespace: bool,
    pub purpose: &'static str,
}

const fn right(
    group: &'static str,
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
    purpose: &'static str,
) -> Right {
    Right { group, resources, verbs, name: None, own_namespace: false, purpose }
}

impl Right {
    pub fn is_for_paths(&self) -> bool {
        self.resources.iter().all(|resource| resource.starts_with('/'))
    }

    const fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    const fn at_home(self) -> Self {
        Self { own_namespace: true, ..self }
    }
}

/// Everything that one entry of `--controllers` needs.
pub fn rights(controllers: Controllers) -> Vec<Right> {
    let parts: &[&[Right]] = match controllers {
        Controllers::Upgrade => &[NODE_UPDATES, UPGRADE],
        Controllers::ClusterApi => &[NODE_UPDATES, MACHINES],
        Controllers::EksAnywhere => &[NODE_UPDATES, MACHINES, EKS_ANYWHERE],
        Controllers::AsoPools => &[POOLS, ASO_POOLS],
        Controllers::ScaleSetPools => &[POOLS, SCALE_SET_POOLS],
        Controllers::Karpenter => &[KARPENTER],
    };
    [&parts.concat(), EVERY_FAMILY].concat()
}

/// The chart's roles, by name: one for each entry of `--controllers`.
#[cfg_attr(not(test), expect(dead_code, reason = "only `make generate` needs them all"))]
pub fn roles() -> Vec<(String, Vec<Right>)> {
    Controllers::value_variants()
        .iter()
        .map(|&controllers| (controllers.name(), rights(controllers)))
        .collect()
}

const CORE: &str = "";
const REFIT: &str = "refit.dev";
const CLUSTER_API: &str = "cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const ANYWHERE: &str = "anywhere.eks.amazonaws.com";

const WATCH: &[&str] = &["list", "watch"];
const EDIT: &[&str] = &["list", "watch", "patch"];
const MANAGE: &[&str] = &["list", "watch", "create", "patch", "delete"];
const PATCH: &[&str] = &["patch"];
/// On `finalizers`: some clusters ask this of whoever names an object as a blocking owner.
const OWN: &[&str] = &["update"];

const EVERY_FAMILY: &[Right] = &[
    right("events.k8s.io", &["events"], &["create", "patch"], "Report"),
    right("coordination.k8s.io", &["leases"], &["get", "create", "update"], "Elect a leader").at_home(),
];

/// What `refit upgrade` needs besides the rights of the controllers that it runs.
pub const COMMAND: &[Right] = &[
    right(REFIT, &["clusterupgrades"], &["get", "create"], "Store the request").at_home(),
    right(REFIT, &["clusterupgrades", "nodeupdates"], WATCH, "See those of other namespaces"),
];

const NODE_UPDATES: &[Right] = &[
    right("apiextensions.k8s.io", &["customresourcedefinitions"], &["get"], "Refuse an outdated schema")
        .named("nodeupdates.refit.dev"),
    right(REFIT, &["nodeupdates"], MANAGE, "Lock and upgrade nodes"),
    right(REFIT, &["admissions"], MANAGE, "Record who may start"),
    right(REFIT, &["runrecords"], &["get", "list", "watch", "create", "patch", "delete"], "Keep the history"),
];

const UPGRADE: &[Right] = &[
    right(REFIT, &["clusterupgrades"], WATCH, "Learn the goal"),
    right(REFIT, &["clusterupgrades/status"], PATCH, "Record progress"),
    right(REFIT, &["clusterupgrades/finalizers", "nodeupdates/finalizers"], OWN, "Own what it creates")
        .at_home(),
    right(CORE, &["namespaces"], &["get"], "Tell this cluster from others").named("kube-system"),
    right(CORE, &["nodes"], EDIT, "Read versions, and cordon"),
    right(CORE, &["pods"], WATCH, "Plan drains, and read the control plane's version"),
    right(CORE, &["configmaps"], WATCH, "Learn whether etcd is pinned").named("kubeadm-config"),
    right(CORE, &["/metrics"], &["get"], "Learn which removed APIs are in use"),
    right(CORE, &["pods/eviction"], &["create"], "Drain"),
    right("policy", &["poddisruptionbudgets"], WATCH, "Plan drains"),
    right("apps", &["daemonsets", "replicasets", "statefulsets"], WATCH, "Know which pods come back"),
    right(CORE, &["persistentvolumeclaims", "persistentvolumes"], WATCH, "Know which pods cannot move"),
    right(
        "admissionregistration.k8s.io",
        &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
        WATCH,
        "Know which webhooks a drain must keep up",
    ),
    right(CORE, &["services"], WATCH, "Find those webhooks' pods"),
    right(CORE, &["namespaces"], WATCH, "Match a drain rule's namespaceSelector"),
    right(CORE, &["pods"], &["create", "delete", "deletecollection"], "Run the agent").at_home(),
    right("batch", &["cronjobs"], &["get", "list", "watch"], "Read the templates of an upgrade's Jobs")
        .at_home(),
    right("batch", &["jobs"], &["list", "watch", "create", "delete"], "Run an upgrade's Jobs").at_home(),
];

const MACHINES: &[Right] = &[
    right(REFIT, &["upgradepolicies"], WATCH, "Learn the rules"),
    right(CORE, &["secrets"], WATCH, "Read each Secret CLUSTER-kubeconfig, by name"),
    right(CLUSTER_API, &["clusters"], WATCH, "Heed pauses"),
    right(CLUSTER_API, &["machinedrainrules"], WATCH, "Drain by the rules of Cluster API"),
    right(CLUSTER_API, &["machines"], EDIT, "Shield machines from remediation"),
];

const EKS_ANYWHERE: &[Right] = &[
    right(CORE, &["configmaps"], WATCH, "Find the image of each version").named("in-place-upgrade"),
    right(CLUSTER_API, &["machinedeployments", "machinesets"], EDIT, "Record the new version"),
    right(CLUSTER_API, &["machinehealthchecks"], EDIT, "Pause health checks"),
    right("controlplane.cluster.x-k8s.io", &["kubeadmcontrolplanes"], EDIT, "End an upgrade"),
    right(BOOTSTRAP, &["kubeadmconfigs"], EDIT, "Record the new configuration"),
    right(BOOTSTRAP, &["kubeadmconfigtemplates"], WATCH, "Compare configurations"),
    right(INFRASTRUCTURE, &["*"], PATCH, "Record the new template on any provider's machines"),
    right(
        ANYWHERE,
        &["machinedeploymentupgrades", "controlplaneupgrades", "nodeupgrades"],
        MANAGE,
        "Run the chain",
    ),
    right(
        ANYWHERE,
        &["machinedeploymentupgrades/status", "controlplaneupgrades/status", "nodeupgrades/status"],
        PATCH,
        "Record progress",
    ),
];

const POOLS: &[Right] = &[
    right(CLUSTER_API, &["clusters"], WATCH, "Heed pauses"),
    right(CLUSTER_API, &["machinepools"], EDIT, "Follow an autoscaler"),
    right("apps", &["deployments"], WATCH, "Stop writing before CAPZ's controller starts"),
    right(CORE, &["pods"], WATCH, "Write again once it has ended"),
    right(
        CORE,
        &["secrets"],
        &["list", "watch", "create", "patch"],
        "Read credentials; store configurations",
    ),
];

const ASO_POOLS: &[Right] = &[
    right(
        INFRASTRUCTURE,
        &["azureasomanagedclusters", "azureasomanagedcontrolplanes", "azureasomanagedmachinepools"],
        EDIT,
        "Run CAPZ's kinds",
    ),
    right(
        INFRASTRUCTURE,
        &[
            "azureasomanagedclusters/status",
            "azureasomanagedcontrolplanes/status",
            "azureasomanagedmachinepools/status",
        ],
        PATCH,
        "Record progress",
    ),
    right(
        INFRASTRUCTURE,
        &[
            "azureasomanagedclusters/finalizers",
            "azureasomanagedcontrolplanes/finalizers",
            "azureasomanagedmachinepools/finalizers",
        ],
        OWN,
        "Own what it creates",
    ),
    right("resources.azure.com", &["resourcegroups"], MANAGE, "Apply embedded objects"),
    right(
        "containerservice.azure.com",
        &["managedclusters", "managedclustersagentpools"],
        MANAGE,
        "Apply embedded objects",
    ),
];

const SCALE_SET_POOLS: &[Right] = &[
    right(INFRASTRUCTURE, &["azuremachinepools"], EDIT, "Run CAPZ's pools"),
    right(INFRASTRUCTURE, &["azuremachinepoolmachines"], MANAGE, "Keep one for each instance"),
    right(
        INFRASTRUCTURE,
        &["azuremachinepools/status", "azuremachinepoolmachines/status"],
        PATCH,
        "Record progress",
    ),
    right(INFRASTRUCTURE, &["azuremachinepools/finalizers"], OWN, "Own what it creates"),
    right(
        INFRASTRUCTURE,
        &["azureclusters", "azuremanagedcontrolplanes", "azureclusteridentities"],
        WATCH,
        "Find the network and the identity",
    ),
    right(CORE, &["namespaces"], WATCH, "Check an identity's allowedNamespaces"),
    right(CLUSTER_API, &["machines"], &["list", "watch", "delete"], "Have Cluster API drain and remove one"),
];

const KARPENTER: &[Right] = &[
    right("karpenter.sh", &["nodeclaims"], EDIT, "Record hashes"),
    right("karpenter.azure.com", &["aksnodeclasses"], EDIT, "Learn the goal, and record the images chosen"),
    right("karpenter.azure.com", &["aksnodeclasses/status"], PATCH, "Choose images"),
    right(CORE, &["configmaps"], MANAGE, "Heed and hold the maintenance window")
        .named("upcoming-maintenance-window"),
    right(CORE, &["nodes"], WATCH, "See whether a new image's nodes are Ready"),
    right("apps", &["deployments"], WATCH, "Read Karpenter's settings"),
];
