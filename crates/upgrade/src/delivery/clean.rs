//! The pod that removes the agent from a host.

use k8s_openapi::api::core::v1::Pod;
use refit_api::{NodeUpdate, NodeUpdateSpec, NodeUpdateStatus};
use refit_protocol::{Request, Step, Version};
use refit_runtime::{Cached, Full, Identity, Key};

use crate::delivery::pod;

/// From a NodeUpdate that is never stored, so that it is like every other pod of the agent.
/// The API server chooses its name.
pub fn pod(
    node: &str,
    version: &Version,
    (image, pull_secrets): (&str, &[String]),
    delete_snapshots: bool,
) -> Pod {
    let id = Identity { key: Key::unscoped(node), uid: "uninstall".into(), resource_version: String::new() };
    let mut spec = NodeUpdateSpec::new(node, "", version.clone());
    spec.procedure.host.image_pull_secrets = pull_secrets.into();
    let update = Cached { id, view: Full(NodeUpdate::new(node, spec)) };
    let request = pod::request(&update, &NodeUpdateStatus::default(), version, Step::Clean);
    let mut pod = pod::pod(&update, "refit-clean-".into(), &Request { delete_snapshots, ..request }, image);
    pod.metadata.generate_name = pod.metadata.name.take();
    pod
}
