use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use kube::core::ObjectMeta;
use refit_api::names;
use refit_protocol::{PROGRESS_ANNOTATION, Report, printable, shortened};
use refit_runtime::View;
use serde::Deserialize;

/// A pod that runs one step of the agent.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct AgentPod {
    /// The UID of its NodeUpdate.
    pub update: Option<String>,
    /// The step that it runs, as its label has it.
    pub step: Option<String>,
    pub node: Option<String>,
    pub created: Option<Timestamp>,
    pub terminating: bool,
    /// Whether the kubelet has said anything of its containers, which it does once it has admitted the pod.
    pub is_admitted: bool,
    /// Whether its container exists and has not started. A kubelet that was cut off just then never starts it.
    pub is_only_created: bool,
    /// The part of its step that a control plane's host is at.
    pub progress: Option<String>,
    pub state: AgentState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AgentState {
    /// Starting or running; with the kubelet's complaint, if it has one.
    Underway(Option<String>),
    Reported(Report),
    /// It ended without a report, so only the host's journal knows what happened.
    Lost(String),
    /// The kubelet turned it away, so it never ran. Another may fare better.
    Refused(String),
    /// It never ran the step, and another like it would not either.
    Unusable(String),
}

impl View for AgentPod {
    fn group(&self) -> Option<&str> {
        self.update.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: ObjectMeta,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl From<Wire> for AgentPod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let mut labels = metadata.labels.unwrap_or_default();
        let progress = metadata.annotations.and_then(|mut all| all.remove(PROGRESS_ANNOTATION));
        Self {
            update: labels.remove(names::AGENT_FOR),
            step: labels.remove(names::AGENT_STEP),
            node: spec.node_name,
            created: metadata.creation_timestamp.map(|time| time.0),
            terminating: metadata.deletion_timestamp.is_some(),
            is_admitted: is_admitted(&status),
            is_only_created: status.container_statuses.iter().flatten().any(is_only_created),
            progress: progress.map(|text| printable(&shortened(&text, 200))).filter(|text| !text.is_empty()),
            state: state_of(&status),
        }
    }
}

fn is_admitted(status: &PodStatus) -> bool {
    status.container_statuses.iter().chain(&status.init_container_statuses).flatten().next().is_some()
}

fn is_only_created(container: &ContainerStatus) -> bool {
    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
    container.container_id.is_some() && waiting.is_some_and(|waiting| waiting.reason.is_none())
}

fn state_of(status: &PodStatus) -> AgentState {
    let first_of = |statuses: &Option<Vec<ContainerStatus>>| statuses.as_ref()?.first()?.state.clone();
    let source = first_of(&status.init_container_statuses).unwrap_or_default();
    let agent = first_of(&status.container_statuses).unwrap_or_default();

    if let Some(end) = agent.terminated {
        return match end.message.as_deref().map(Report::decode) {
            Some(Ok(report)) => AgentState::Reported(report),
            _ => AgentState::Lost(sentence(end.reason.as_deref(), end.message.as_deref())),
        };
    }
    if let Some(end) = source.terminated.filter(|end| end.exit_code != 0) {
        let cause = sentence(end.reason.as_deref(), end.message.as_deref());
        return AgentState::Unusable(format!(
            "the source image has no binaries in EKS Anywhere's layout ({cause})"
        ));
    }
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        let why = sentence(status.reason.as_deref(), status.message.as_deref());
        // A controller that fails the pods of a dead node gives no reason, and cannot know whether they ran.
        let is_refused = !is_admitted(status) && status.reason.is_some();
        return if is_refused { AgentState::Refused(why) } else { AgentState::Lost(why) };
    }
    for waiting in [source.waiting, agent.waiting].into_iter().flatten() {
        let complaint = sentence(waiting.reason.as_deref(), waiting.message.as_deref());
        match waiting.reason.as_deref() {
            None | Some("ContainerCreating" | "PodInitializing") => {}
            Some("InvalidImageName") => return AgentState::Unusable(complaint),
            Some(_) => return AgentState::Underway(Some(complaint)),
        }
    }
    AgentState::Underway(None)
}

fn sentence(reason: Option<&str>, message: Option<&str>) -> String {
    let parts: Vec<&str> =
        [reason, message].into_iter().flatten().map(str::trim).filter(|p| !p.is_empty()).collect();
    if parts.is_empty() {
        "no reason given".to_owned()
    } else {
        shortened(&printable(&parts.join(": ")), 400)
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::Outcome;
    use serde_json::{Value, json};

    use super::*;

    fn state(status: &Value) -> AgentState {
        serde_json::from_value::<AgentPod>(json!({"status": status})).unwrap().state
    }

    fn container(state: &Value) -> Value {
        json!([{"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}])
    }

    #[test]
    fn the_report_counts_and_the_exit_code_does_not() {
        let report = Report::new(Outcome::Restored, "back");
        let ended = |message: &str| json!({"containerStatuses": container(&json!({"terminated": {"exitCode": 0, "message": message}}))});
        assert_eq!(state(&ended(&report.encode())), AgentState::Reported(report));
        assert_eq!(state(&ended("half a rep")), AgentState::Lost("half a rep".into()));
    }

    #[test]
    fn the_kubelets_complaints_are_passed_on() {
        let pulling = container(&json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}));
        assert_eq!(
            state(&json!({"containerStatuses": pulling})),
            AgentState::Underway(Some("ErrImagePull: not found".into()))
        );
        assert_eq!(
            state(&json!({"phase": "Failed", "reason": "OutOfpods"})),
            AgentState::Refused("OutOfpods".into())
        );
        let copy = container(&json!({"terminated": {"exitCode": 1, "message": "cp: no such file"}}));
        assert!(
            matches!(state(&json!({"phase": "Failed", "initContainerStatuses": copy})), AgentState::Unusable(why) if why.contains("cp: no such file"))
        );
    }
}
