//! The control plane's static pods, which say more of a node than its Node does.
//!
//! A node that runs an API server is a control plane whatever its labels, and is at a version only when
//! its components are.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use refit_protocol::Version;
use refit_runtime::{Key, Scope, Table, View};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Node;
use super::node::Components;

/// The pod of an API server, a controller manager, a scheduler or an etcd member.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Component {
    /// `None` unless it mirrors a static pod.
    node: Option<String>,
    /// `None` if its image's tag is no version.
    version: Option<Version>,
    is_api_server: bool,
    is_etcd: bool,
}

impl View for Component {}

impl Component {
    pub fn scope() -> Scope {
        Scope::namespace("kube-system")
            .labelled("component in (etcd,kube-apiserver,kube-controller-manager,kube-scheduler)")
    }
}

/// The Nodes, with what their components add. It is the same table unless they add something.
pub fn join(nodes: &Arc<Table<Node>>, components: &Table<Component>) -> Arc<Table<Node>> {
    let mut joined = Arc::clone(nodes);
    // A node's API server comes first, since it may be all that makes the node a control plane.
    let (servers, others): (Vec<_>, Vec<_>) = components.iter().partition(|it| it.is_api_server);
    for component in servers.into_iter().chain(others) {
        let node = component.node.as_ref().and_then(|name| joined.get(&Key::unscoped(name)));
        let Some(node) = node.filter(|node| component.is_api_server || node.is_control_plane()) else {
            continue;
        };
        if component.version.is_none() && node.is_control_plane() {
            continue;
        }
        let mut node = node.clone();
        node.view.runs_api_server = true;
        match (component.version.clone(), &mut node.view.components) {
            (Some(version), _) if component.is_etcd => node.view.etcd = Some(version.into()),
            (Some(version), Some(known)) if version.is_older_than(&known.oldest) => known.oldest = version,
            (Some(version), Some(known)) if known.newest.is_older_than(&version) => known.newest = version,
            (Some(_), Some(_)) | (None, _) => {}
            (Some(version), unknown) => {
                *unknown = Some(Components { oldest: version.clone(), newest: version }.into());
            }
        }
        Arc::make_mut(&mut joined).insert(node);
    }
    joined
}

/// Remembers the last [`join`], since one that adds something copies the table of Nodes.
#[derive(Default)]
pub(super) struct JoinCache(Mutex<Option<Joined>>);

/// An index moves a table that it changes away from any weak reference, so the same address is the same content.
struct Joined {
    nodes: Weak<Table<Node>>,
    components: Weak<Table<Component>>,
    result: Arc<Table<Node>>,
}

impl JoinCache {
    pub fn join(&self, nodes: &Arc<Table<Node>>, components: &Arc<Table<Component>>) -> Arc<Table<Node>> {
        let mut last = self.0.lock();
        if let Some(last) = &*last
            && last.nodes.as_ptr() == Arc::as_ptr(nodes)
            && last.components.as_ptr() == Arc::as_ptr(components)
        {
            return Arc::clone(&last.result);
        }
        let result = join(nodes, components);
        // Holding the index's own table would make it copy that at its next event.
        *last = (!Arc::ptr_eq(&result, nodes)).then(|| Joined {
            nodes: Arc::downgrade(nodes),
            components: Arc::downgrade(components),
            result: Arc::clone(&result),
        });
        result
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

impl From<Wire> for Component {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        // A sidecar has versions of its own.
        let is_component = |container: &&Container| {
            matches!(
                &*container.name,
                "etcd" | "kube-apiserver" | "kube-controller-manager" | "kube-scheduler"
            )
        };
        let container = spec.containers.iter().find(is_component);
        Self {
            is_api_server: container.is_some_and(|it| it.name == "kube-apiserver"),
            is_etcd: container.is_some_and(|it| it.name == "etcd"),
            node: metadata.annotations.mirror.and(spec.node_name),
            version: container.and_then(|it| Version::of_component(&it.image)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{NEW, OLD, component, control_plane, seen, v, with, worker};

    fn table(pods: &[Value]) -> Arc<Table<Component>> {
        Arc::new(pods.iter().map(|pod| seen(pod).unwrap()).collect())
    }

    fn nodes() -> Arc<Table<Node>> {
        Arc::new([control_plane("cp", NEW), worker("w", NEW)].into_iter().collect())
    }

    #[test]
    fn a_control_plane_is_as_old_as_its_oldest_component() {
        let pods = [("kube-apiserver", "v1.34.0"), ("kube-controller-manager", OLD), ("kube-scheduler", NEW)];
        let joined = join(&nodes(), &table(&pods.map(|(name, version)| component(name, "cp", version))));
        let cp = joined.get(&Key::unscoped("cp")).unwrap();
        assert_eq!((cp.lagging_components(), cp.level()), (Some(&v(OLD)), Some(&v(OLD))));
    }

    #[test]
    fn static_pods_may_be_ahead_of_the_kubelet_and_etcd_counts_apart() {
        let pods = [("etcd", "3.5.21-0"), ("kube-apiserver", "v1.36.1"), ("kube-scheduler", "v1.35.2")];
        let joined = join(&nodes(), &table(&pods.map(|(name, version)| component(name, "cp", version))));
        let cp = joined.get(&Key::unscoped("cp")).unwrap();
        assert_eq!((cp.level(), cp.newest_version()), (Some(&v("1.35.2")), Some(&v("1.36.1"))));
        assert_eq!((cp.lagging_components(), cp.etcd.as_deref()), (None, Some(&v("3.5.21-0"))));
    }

    #[test]
    fn a_node_that_runs_an_api_server_is_a_control_plane() {
        let joined = join(&nodes(), &table(&[component("kube-apiserver", "w", NEW)]));
        assert_eq!(
            Node::control_planes(&joined).map(refit_runtime::Cached::name).collect::<Vec<_>>(),
            ["cp", "w"]
        );
    }

    #[test]
    fn ordinary_pods_and_unknown_tags_add_nothing() {
        let hosted = with(component("kube-apiserver", "w", OLD), &json!({"metadata": {"annotations": null}}));
        let pods = [
            hosted,
            component("kube-scheduler", "w", OLD),
            component("kube-scheduler", "cp", "v0.30.6"),
            component("kube-apiserver", "cp", "latest"),
            component("kube-scheduler", "gone", OLD),
        ];
        let nodes = nodes();
        assert!(Arc::ptr_eq(&join(&nodes, &table(&pods)), &nodes));
    }

    #[test]
    fn a_join_is_remembered_until_a_table_changes() {
        let (cache, mut nodes) = (JoinCache::default(), nodes());
        let pods = table(&[component("kube-apiserver", "cp", OLD)]);
        assert!(Arc::ptr_eq(&cache.join(&nodes, &pods), &cache.join(&nodes, &pods)));
        Arc::make_mut(&mut nodes).insert(worker("joined", NEW));
        assert_eq!(cache.join(&nodes, &pods).iter().count(), 3);
    }
}
