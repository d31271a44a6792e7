//! The pod that runs one step of the agent.

use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, EnvVarSource, LocalObjectReference, Pod, PodSpec,
    SecretKeySelector, SecurityContext, Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use refit_api::{DrainMode, Leg, NodeRole, Procedure, names};
use refit_protocol::{
    AGENT_PATH, IMAGE_SOURCE_PATH, Kubeadm, PROXY_VARIABLES, REPORT_PATH, REQUEST_VARIABLE, Request, Role,
    Source, Step, Version,
};

use super::Delivery;

/// Where an image in EKS Anywhere's layout keeps Kubernetes, containerd and the CNI plugins.
const IMAGE_BINARIES: &str = "/eksa-upgrades/binaries/.";
const SOURCE_VOLUME: &str = "source";

/// One attempt at one step on one host.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Its `id` becomes the label [`names::AGENT_FOR`].
    pub request: Request,
    pub attempt: u32,
    pub pull_secrets: Vec<String>,
    /// Only within the pod's own cluster: another would collect a pod whose owner it cannot find.
    pub owner: Option<OwnerReference>,
}

/// Derived, so that a create whose answer was lost cannot make a second pod.
pub fn pod_name(id: &str, node: &str, step: Step, attempt: u32) -> String {
    format!("refit-{step}-{}-{attempt}", short_name(id, node, 28))
}

/// Up to `length` letters of the node's name, and the start of the ID.
pub fn short_name(id: &str, node: &str, length: usize) -> String {
    let node = node.split('.').next().unwrap_or_default();
    format!("{node:.length$}-{id:.8}")
}

/// What every step needs. The caller adds what only one step does, such as a boot ID.
pub fn request(
    id: &str,
    step: Step,
    node: &str,
    role: NodeRole,
    from: &Version,
    target: &Version,
    procedure: &Procedure,
) -> Request {
    Request {
        id: id.to_owned(),
        step,
        node: node.to_owned(),
        role: match role {
            NodeRole::Worker => Role::Worker,
            NodeRole::FirstControlPlane => Role::FirstControlPlane,
            NodeRole::ControlPlane => Role::ControlPlane,
        },
        from: from.clone(),
        target: target.clone(),
        via: Vec::new(),
        later: Vec::new(),
        scope: refit_protocol::Scope::default(),
        etcd_floor: None,
        channels: Vec::new(),
        pod: None,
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
        kube_vip_manifest: None,
        boot_id: None,
        drained: false,
        host: procedure.host.for_agent(),
        maintenance: procedure.maintenance,
        will_be_drained: procedure.drain.mode != DrainMode::Never,
        delete_snapshots: false,
    }
}

/// The request for a node that is at that place on its route.
pub fn on_leg(request: Request, leg: &Leg) -> Request {
    let Leg { via, later, scope, etcd_floor } = leg.clone();
    // A node is maintained at the end of its route.
    let maintenance =
        if later.is_empty() { request.maintenance } else { refit_protocol::Maintenance::default() };
    Request { via, later, scope, etcd_floor, maintenance, ..request }
}

impl Delivery {
    /// It has no priority class: to admit a critical pod, a kubelet kills others whatever their budgets say.
    pub fn pod(&self, task: &Task) -> Pod {
        let request = &task.request;
        let copier = match &request.source {
            Source::Image(image) if fetches(request.step) => Some(source_copier(image)),
            _ => None,
        };
        let agent = Container {
            name: "agent".into(),
            image: self.image().map(Into::into),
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
        let pull_secrets: Vec<_> =
            task.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() }).collect();
        let labels = [
            ("app.kubernetes.io/name", "refit-agent".to_owned()),
            (names::AGENT_FOR, request.id.clone()),
            (names::AGENT_STEP, request.step.to_string()),
        ];
        Pod {
            metadata: ObjectMeta {
                name: Some(pod_name(&request.id, &request.node, request.step, task.attempt)),
                labels: Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
                owner_references: task.owner.clone().map(|owner| vec![owner]),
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
                tolerations: Some(vec![Toleration {
                    operator: Some("Exists".into()),
                    ..Toleration::default()
                }]),
                volumes: copier.is_some().then(|| vec![source_volume]),
                init_containers: copier.map(|copier| vec![copier]),
                containers: vec![agent],
                ..PodSpec::default()
            }),
            status: None,
        }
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
    let secret = request
        .host
        .network
        .proxy_secret
        .iter()
        .filter(|_| fetches(request.step) || request.step == Step::Resolve);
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

    #[test]
    fn names_are_those_under_which_earlier_releases_left_their_pods() {
        let name = |node| pod_name("0123abcd-4567", node, Step::ControlPlane, 2);
        assert_eq!(name("cp1.example.test"), "refit-control-plane-cp1-0123abcd-2");
        assert_eq!(name(&"n".repeat(63)), format!("refit-control-plane-{}-0123abcd-2", "n".repeat(28)));
    }

    #[test]
    fn secrets_are_only_named_and_the_proxys_goes_only_to_steps_that_download() {
        let downloads = json!({"proxy": "http://p.test:3128", "proxySecret": "login"});
        let procedure = serde_json::from_value(json!({"downloads": downloads})).unwrap();
        let version = "v1.34.3".parse().unwrap();
        let request = request("id", Step::Stage, "w1", NodeRole::Worker, &version, &version, &procedure);
        let task = Task { request, attempt: 0, pull_secrets: vec!["registry".into()], owner: None };

        let pod = to_value(Delivery::Image("refit".into()).pod(&task).spec).unwrap();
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
