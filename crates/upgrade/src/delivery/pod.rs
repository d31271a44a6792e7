//! The pod that runs one step of the agent.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, LocalObjectReference, Pod, PodSpec,
    SecretKeySelector, SecurityContext, Toleration, Volume, VolumeMount,
};
use kube::Resource;
use kube::core::ObjectMeta;
use refit_api::{NodeRole, NodeUpdateStatus, names};
use refit_protocol::{
    AGENT_PATH, IMAGE_SOURCE_PATH, Kubeadm, PROXY_VARIABLES, REPORT_PATH, REQUEST_VARIABLE, Request, Role,
    Source, Step, Version,
};

use crate::CachedUpdate;

/// Where an image in EKS Anywhere's layout keeps Kubernetes, containerd and the CNI plugins.
const IMAGE_BINARIES: &str = "/eksa-upgrades/binaries/.";
const SOURCE_VOLUME: &str = "source";

/// Derived, so that a create whose answer was lost cannot make a second pod.
pub fn pod_name(update: &CachedUpdate, step: Step, restarts: u32) -> String {
    format!("refit-{step}-{}-{restarts}", short_name(update, 28))
}

/// Up to `length` letters of the node's name, and the start of the update's UID.
pub fn short_name(update: &CachedUpdate, length: usize) -> String {
    let node = update.spec.node_name.split('.').next().unwrap_or_default();
    format!("{node:.length$}-{:.8}", update.id.uid)
}

pub fn request(update: &CachedUpdate, status: &NodeUpdateStatus, from: &Version, step: Step) -> Request {
    let procedure = &update.spec.procedure;
    let changes = update.spec.control_plane.as_ref().filter(|_| step == Step::ControlPlane);
    Request {
        id: update.id.uid.clone(),
        step,
        node: update.spec.node_name.clone(),
        role: match status.role {
            NodeRole::Worker => Role::Worker,
            NodeRole::FirstControlPlane => Role::FirstControlPlane,
            NodeRole::ControlPlane => Role::ControlPlane,
        },
        from: from.clone(),
        target: update.spec.version.clone(),
        source: procedure.source.clone(),
        digests: procedure.digests.clone(),
        kubeadm: Kubeadm {
            patches: procedure.kubeadm.patches.clone(),
            skip_phases: procedure.kubeadm.skip_phases.clone(),
            skip_etcd: procedure.kubeadm.skip_etcd,
            keep_edits: procedure.kubeadm.keep_edits,
        },
        ignore_preflight_errors: procedure.ignore_preflight_errors.clone(),
        kubelet_timeout_seconds: Duration::from(procedure.timeouts.kubelet).as_secs(),
        kube_vip_manifest: changes.and_then(|changes| changes.kube_vip_manifest.clone()),
        boot_id: None,
        drained: false,
        host: procedure.host.for_agent(),
        delete_snapshots: false,
    }
}

/// It has no priority class: to admit a critical pod, a kubelet kills others whatever their budgets say.
pub fn pod(update: &CachedUpdate, name: String, request: &Request, image: &str) -> Pod {
    let copier = match &request.source {
        Source::Image(image) if fetches(request.step) => Some(source_copier(image)),
        _ => None,
    };
    let agent = Container {
        name: "agent".into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(vec![AGENT_PATH.into(), "step".into()]),
        env: Some(variables(request)),
        security_context: Some(SecurityContext {
            privileged: Some(true),
            run_as_user: Some(0),
            ..Default::default()
        }),
        termination_message_path: Some(REPORT_PATH.into()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: copier.as_ref().and_then(|copier| copier.volume_mounts.clone()),
        ..Container::default()
    };
    let source_volume = Volume {
        name: SOURCE_VOLUME.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    };
    let pull_secrets = update.spec.procedure.host.image_pull_secrets.iter();
    let pull_secrets: Vec<_> = pull_secrets.map(|name| LocalObjectReference { name: name.clone() }).collect();
    let labels = [
        ("app.kubernetes.io/name", "refit-agent".to_owned()),
        (names::AGENT_FOR, update.id.uid.clone()),
        (names::AGENT_STEP, request.step.to_string()),
    ];
    Pod {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
            // Another cluster would collect a pod whose owner it cannot find.
            owner_references: update
                .controller_owner_ref(&())
                .filter(|_| update.cluster().is_none())
                .map(|it| vec![it]),
            ..ObjectMeta::default()
        },
        spec: Some(PodSpec {
            node_name: Some(request.node.clone()),
            image_pull_secrets: (!pull_secrets.is_empty()).then_some(pull_secrets),
            host_pid: Some(true),
            host_network: Some(true),
            restart_policy: Some("Never".into()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            tolerations: Some(vec![Toleration { operator: Some("Exists".into()), ..Toleration::default() }]),
            volumes: copier.is_some().then(|| vec![source_volume]),
            init_containers: copier.map(|copier| vec![copier]),
            containers: vec![agent],
            ..PodSpec::default()
        }),
        status: None,
    }
}

fn fetches(step: Step) -> bool {
    matches!(step, Step::Check | Step::Stage)
}

/// The kubelet fills in the proxy's login, so the operator never reads it.
fn variables(request: &Request) -> Vec<EnvVar> {
    let from_secret = |secret: &String, (key, variable): (&str, &str)| {
        // Optional, so that the agent can say what is missing instead of never starting.
        let selector = SecretKeySelector { name: secret.clone(), key: key.into(), optional: Some(true) };
        let source = EnvVarSource { secret_key_ref: Some(selector), ..EnvVarSource::default() };
        EnvVar { name: variable.into(), value: None, value_from: Some(source) }
    };
    let secret = request.host.network.proxy_secret.iter().filter(|_| fetches(request.step));
    let login = secret.flat_map(|secret| PROXY_VARIABLES.map(|variable| from_secret(secret, variable)));
    let encoded = EnvVar { name: REQUEST_VARIABLE.into(), value: Some(request.encode()), value_from: None };
    [encoded].into_iter().chain(login).collect()
}

/// The source image runs only its own `cp`, with no capabilities, before its files are verified.
fn source_copier(image: &str) -> Container {
    Container {
        name: "source".into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(["cp", "-RL", IMAGE_BINARIES, IMAGE_SOURCE_PATH].map(Into::into).into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(k8s_openapi::api::core::v1::Capabilities {
                drop: Some(vec!["ALL".into()]),
                add: None,
            }),
            ..SecurityContext::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(vec![VolumeMount {
            name: SOURCE_VOLUME.into(),
            mount_path: IMAGE_SOURCE_PATH.into(),
            ..VolumeMount::default()
        }]),
        ..Container::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;
    use crate::fixtures::{NEW, OWN_NAMESPACE, World};

    #[test]
    fn secrets_are_only_named_and_the_proxys_goes_only_to_steps_that_download() {
        let mut world = World::of_workers(1);
        let downloads = json!({"proxy": "http://p.test:3128", "proxySecret": "login"});
        let procedure = json!({"downloads": downloads, "imagePullSecrets": ["registry"]});
        let uid = world.get("Node", "w1")["metadata"]["uid"].clone();
        let spec = json!({"nodeName": "w1", "nodeUID": uid, "version": NEW, "procedure": procedure});
        world
            .add("NodeUpdate", json!({"metadata": {"namespace": OWN_NAMESPACE, "name": "w1"}, "spec": spec}));
        world.hosts.insert("w1".into(), crate::fixtures::Host::Hangs(Step::Stage));
        world.settle();

        let pod = &world.get("AgentPod", &world.names("AgentPod")[0])["spec"];
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "registry"}]));
        let found = &pod["containers"][0]["env"];
        let password = json!({"name": "login", "key": "password", "optional": true});
        assert_eq!(
            found[2],
            json!({"name": "REFIT_PROXY_PASSWORD", "valueFrom": {"secretKeyRef": password}})
        );

        let staging = Request::decode(found[0]["value"].as_str().unwrap()).unwrap();
        assert_eq!(to_value(&staging.host.network.proxy).unwrap(), downloads["proxy"]);
        assert_eq!(variables(&Request { step: Step::Apply, ..staging }).len(), 1);
    }
}
