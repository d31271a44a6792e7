//! Hosts that Refit cannot upgrade, as far as their Nodes tell. The agent's checks find the rest.

use std::collections::BTreeMap;

use refit_protocol::{printable, shortened};

/// A label that only this service puts on its nodes.
const SERVICES: &[(&str, &str)] = &[
    ("eks.amazonaws.com/nodegroup", "Amazon EKS"),
    ("eks.amazonaws.com/compute-type", "Amazon EKS"),
    ("alpha.eksctl.io/cluster-name", "Amazon EKS"),
    ("cloud.google.com/gke-nodepool", "Google GKE"),
    ("kubernetes.azure.com/agentpool", "Azure AKS"),
    ("doks.digitalocean.com/node-pool", "DigitalOcean Kubernetes"),
    ("lke.linode.com/pool-id", "Linode LKE"),
    ("ibm-cloud.kubernetes.io/worker-id", "IBM Cloud Kubernetes Service"),
    ("k8s.scaleway.com/pool", "Scaleway Kapsule"),
];

/// How `status.nodeInfo.osImage` begins. Flatcar is not here: kubeadm hosts keep their binaries in `/opt` there.
const IMMUTABLE_SYSTEMS: &[&str] =
    &["Talos", "Bottlerocket", "Container-Optimized OS", "Red Hat Enterprise Linux CoreOS", "NixOS"];

/// What a distribution adds to its kubelet's version. `-eks-` is not here: EKS Anywhere uses it with kubeadm.
const VERSION_MARKS: &[(&str, &str)] = &[("+k3s", "k3s"), ("+rke2", "RKE2"), ("+k0s", "k0s")];

const DISTRIBUTION_LABELS: &[(&str, &str)] = &[
    ("microk8s.io/cluster", "MicroK8s"),
    ("node.openshift.io/os_id", "OpenShift"),
    ("kops.k8s.io/instancegroup", "kOps"),
];

/// KubeOne's workers have it.
const MACHINE_CONTROLLER_LABEL: &str = "machine-controller/owned-by";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("it runs {0}, and Refit upgrades only Linux; leave it out with a selector")]
    NotLinux(String),
    #[error("{0} manages it, and would undo the change; upgrade it through that service")]
    ManagedService(&'static str),
    #[error("it runs {0}, whose system is read-only; upgrade it with that system's own tools")]
    Immutable(&'static str),
    #[error("it is a node of {0}, which does not use kubeadm; upgrade it with that distribution's tools")]
    NotKubeadm(&'static str),
    #[error(
        "Cluster API owns it as the Machine {0}, and would not learn of the change; in the management \
         cluster, change its owner's version or run `refit upgrade --machine-deployment`"
    )]
    Machine(String),
    #[error(
        "machine-controller owns it, and would replace it at the old version; change its MachineDeployment"
    )]
    MachineController,
}

/// What a Node says of its host.
#[derive(Clone, Copy, Debug)]
pub struct Description<'a> {
    pub labels: &'a BTreeMap<String, String>,
    pub operating_system: &'a str,
    pub os_image: &'a str,
    pub kubelet_version: &'a str,
}

impl Unfit {
    /// What holds whoever asks for the upgrade.
    pub fn of(host: Description<'_>) -> Option<Self> {
        if !matches!(host.operating_system, "linux" | "") {
            return Some(Self::NotLinux(shortened(&printable(host.operating_system), 64)));
        }
        let labelled = |table: &[(&str, &'static str)]| {
            table.iter().find(|(label, _)| host.labels.contains_key(*label)).map(|(_, name)| *name)
        };
        let marked = VERSION_MARKS.iter().find(|(mark, _)| host.kubelet_version.contains(mark));
        let distribution = marked.map(|(_, name)| *name).or_else(|| labelled(DISTRIBUTION_LABELS));
        let immutable = IMMUTABLE_SYSTEMS.iter().copied().find(|name| host.os_image.starts_with(name));
        labelled(SERVICES)
            .map(Self::ManagedService)
            .or(distribution.map(Self::NotKubeadm))
            .or(immutable.map(Self::Immutable))
            .or(host.labels.contains_key(MACHINE_CONTROLLER_LABEL).then_some(Self::MachineController))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unfit(label: &str, os_image: &str, kubelet_version: &str) -> Option<Unfit> {
        let labels = &[(label.to_owned(), String::new())].into();
        Unfit::of(Description { labels, operating_system: "linux", os_image, kubelet_version })
    }

    #[test]
    fn each_kind_of_host_is_named() {
        assert_eq!(unfit("", "Talos (v1.10.5)", "v1.33.4"), Some(Unfit::Immutable("Talos")));
        assert_eq!(unfit("", "Ubuntu 24.04", "v1.33.4+rke2r1"), Some(Unfit::NotKubeadm("RKE2")));
        assert_eq!(unfit("microk8s.io/cluster", "Ubuntu", "v1.33.4"), Some(Unfit::NotKubeadm("MicroK8s")));
    }

    #[test]
    fn machine_controllers_workers_are_left_to_it() {
        assert_eq!(unfit("machine-controller/owned-by", "Ubuntu", "v1.33.4"), Some(Unfit::MachineController));
    }

    #[test]
    fn a_service_outranks_its_system_because_it_holds_the_fix() {
        let found = unfit("eks.amazonaws.com/nodegroup", "Bottlerocket OS 1.42.0", "v1.33.4-eks-99d6cc0");
        assert_eq!(found, Some(Unfit::ManagedService("Amazon EKS")));
    }

    #[test]
    fn kubeadm_hosts_that_resemble_them_are_fit() {
        assert_eq!(unfit("topology.ebs.csi.aws.com/zone", "Ubuntu 22.04.5 LTS", "v1.33.4-eks-1-33-9"), None);
        assert_eq!(unfit("", "Flatcar Container Linux by Kinvolk 4230.2.0", "v1.33.4"), None);
        assert_eq!(unfit("refit.dev/simulated", "Simulated", "v1.33.4"), None);
    }
}
