//! The volumes that a drained node has yet to let go of.

use super::Drain;

impl<'a> Drain<'a> {
    /// By their names in the Node's status. Those of the pods that stay are left out.
    pub fn attached_volumes(&self) -> Vec<&'a str> {
        let mut attached: Vec<&str> = self.around.node.volumes.iter().map(String::as_str).collect();
        if attached.is_empty() {
            return attached;
        }
        let dependencies = &self.around.workloads.dependencies;
        for (pod, _) in &self.staying {
            // The claims of a pod's ephemeral volumes are named after it.
            let own = dependencies.claims.named_like(&pod.id.key.namespace, pod.name());
            for volume in
                own.filter_map(|claim| dependencies.volume_of(claim)).chain(dependencies.volumes_of(pod))
            {
                // A volume of one of Kubernetes' own plugins has a name that only that plugin knows.
                attached.retain(|name| match &volume.attached_as {
                    Some(used) => name != used,
                    None => name.starts_with("kubernetes.io/csi/"),
                });
            }
        }
        attached
    }
}
