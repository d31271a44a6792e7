//! Runs the agent's checks on every planned node at once. It needs no CRD and no operator.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};
use refit_api::{
    ClusterUpgradeSpec, NodeNote, NodeRole, NodeUpdate, NodeUpdateSpec, NodeUpdateStatus, names,
};
use refit_protocol::{Outcome, Step};
use refit_runtime::{Cached, Full, Identity, Index, Key, Scope, describe};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use crate::delivery::pod;
use crate::observe::{AgentPod, AgentState, namespace};
use crate::plan::preview::PlannedNode;
use crate::words;

const CREATED_AT_ONCE: usize = 25;

/// How long a kubelet may complain, as of an image that it cannot pull, before that is the answer.
const LONGEST_COMPLAINT: Duration = Duration::from_secs(45);

/// One run of the checks. Its pods stay until [`HostCheck::clean_up`].
pub struct HostCheck {
    client: Client,
    id: String,
    namespace: String,
    /// Whether the namespace is this run's alone.
    is_temporary: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdicts {
    pub blockers: Vec<NodeNote>,
    pub warnings: Vec<NodeNote>,
    /// How many hosts are fit.
    pub passed: usize,
    /// As the control planes' new kubeadm names them.
    pub images: std::collections::BTreeSet<String>,
}

impl HostCheck {
    /// Writes nothing yet. If Refit's namespace is missing, the run gets another: were it to make and
    /// delete that one, an upgrade that began meanwhile would go with it.
    pub async fn new(client: &Client, own_namespace: &str) -> Result<Self, kube::Error> {
        let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(own_namespace).await?;
        let id =
            hex::encode(&Sha256::digest(format!("{} {}", jiff::Timestamp::now(), std::process::id()))[..4]);
        let namespace = if found.is_some() { own_namespace.to_owned() } else { format!("refit-check-{id}") };
        Ok(Self { client: client.clone(), id, namespace, is_temporary: found.is_none() })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Creates a pod on each node. A node that cannot have one has its verdict at once.
    pub async fn start(
        &self,
        spec: &ClusterUpgradeSpec,
        nodes: &[&PlannedNode],
        image: &str,
    ) -> Result<BTreeMap<String, AgentState>, kube::Error> {
        if self.is_temporary {
            self.create_namespace().await?;
        }
        let creations = nodes.iter().zip(0..).map(async |(node, number)| {
            let state = match self
                .pods()
                .create(&PostParams::default(), &self.pod(spec, node, number, image))
                .await
            {
                Ok(_) => AgentState::Underway(None),
                Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {
                    return Err(kube::Error::Api(status));
                }
                Err(error) => AgentState::Unusable(describe(&error)),
            };
            Ok((node.name.clone(), state))
        });
        // Every request is awaited, so that none can land after the cleaning up.
        let created: Vec<_> = stream::iter(creations).buffer_unordered(CREATED_AT_ONCE).collect().await;
        stream::iter(created).try_collect().await
    }

    /// Waits for the pods that [`Self::start`] made. No host holds up another's verdict past `timeout`.
    pub async fn verdicts(&self, mut states: BTreeMap<String, AgentState>, timeout: Duration) -> Verdicts {
        let index = Index::<AgentPod>::of::<Pod>(
            &self.client,
            Scope::namespace(&self.namespace).labelled(&self.selector()),
        );
        let pause = Duration::from_millis(250 + 5 * states.len() as u64);
        let (started, mut complaining_since) = (Instant::now(), BTreeMap::new());
        while states.values().any(is_underway) && started.elapsed() < timeout {
            sleep(pause).await;
            let mut open: Vec<_> = states.iter_mut().filter(|(_, state)| is_underway(state)).collect();
            let listed = index.list().await;
            let pods = listed.as_ref().map(|pods| {
                pods.iter()
                    .filter_map(|pod| Some((pod.node.as_deref()?, &pod.state)))
                    .collect::<BTreeMap<_, _>>()
            });
            for (node, state) in &mut open {
                **state = match pods.as_ref().map(|pods| pods.get(node.as_str())) {
                    Ok(Some(&seen)) => seen.clone(),
                    Ok(None) => AgentState::Lost("its pod was deleted".into()),
                    Err(error) => AgentState::Underway(Some(describe(error))),
                };
                match &**state {
                    AgentState::Underway(Some(complaint)) => {
                        let since = complaining_since.entry((*node).clone()).or_insert_with(Instant::now);
                        if since.elapsed() > LONGEST_COMPLAINT {
                            **state = AgentState::Unusable(complaint.clone());
                        }
                    }
                    _ => drop(complaining_since.remove(*node)),
                }
            }
        }
        Verdicts::of(states, timeout)
    }

    /// An agent that is still running removes its files when its pod is deleted.
    pub async fn clean_up(&self) -> Result<(), kube::Error> {
        let options = DeleteParams::default();
        self.pods().delete_collection(&options, &ListParams::default().labels(&self.selector())).await?;
        if self.is_temporary {
            match Api::<Namespace>::all(self.client.clone()).delete(&self.namespace, &options).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
        }
        Ok(())
    }

    pub fn selector(&self) -> String {
        format!("{}={}", names::AGENT_FOR, self.id)
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn create_namespace(&self) -> Result<(), kube::Error> {
        Api::all(self.client.clone())
            .create(&PostParams::default(), &namespace::privileged(&self.namespace))
            .await?;
        match Api::namespaced(self.client.clone(), &self.namespace)
            .create(&PostParams::default(), &namespace::default_account())
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => created.map(drop),
        }
    }

    /// From a NodeUpdate that is never stored, so that the pod is the very one that would stage the node.
    fn pod(&self, spec: &ClusterUpgradeSpec, node: &PlannedNode, number: u32, image: &str) -> Pod {
        let wanted = NodeUpdateSpec {
            procedure: spec.procedure.clone(),
            ..NodeUpdateSpec::new(&node.name, "", spec.version.clone())
        };
        let key = Key::new(&self.namespace, &node.name);
        let id = Identity { key, uid: self.id.clone(), resource_version: String::new() };
        let update = Cached { id, view: Full(NodeUpdate::new(&node.name, wanted)) };
        let role = if node.control_plane { NodeRole::ControlPlane } else { NodeRole::Worker };
        let status = NodeUpdateStatus { role, ..NodeUpdateStatus::default() };
        let request = pod::request(&update, &status, &node.from, Step::Check);
        pod::pod(&update, pod::pod_name(&update, Step::Check, number), &request, image)
    }
}

fn is_underway(state: &AgentState) -> bool {
    matches!(state, AgentState::Underway(_))
}

impl Verdicts {
    /// A host that gave no answer has not passed.
    fn of(states: BTreeMap<String, AgentState>, timeout: Duration) -> Self {
        let mut verdicts = Self::default();
        for (node, state) in states {
            if let AgentState::Reported(report) = &state {
                verdicts.images.extend(report.images.iter().cloned());
            }
            let unchecked = |cause| vec![format!("its host could not be checked: {cause}")];
            let (notes, messages) = match state {
                AgentState::Reported(report) if report.outcome == Outcome::Done => {
                    verdicts.passed += 1;
                    (&mut verdicts.warnings, report.log)
                }
                AgentState::Reported(report) => {
                    let findings = report.findings.iter().map(|it| format!("[{}] {}", it.check, it.message));
                    (&mut verdicts.blockers, findings.chain([report.message]).chain(report.log).collect())
                }
                AgentState::Lost(cause) | AgentState::Unusable(cause) | AgentState::Underway(Some(cause)) => {
                    (&mut verdicts.blockers, unchecked(cause))
                }
                AgentState::Underway(None) => {
                    let cause = format!(
                        "no answer in {}; see its kubelet, or raise --step-timeout",
                        words::length(timeout)
                    );
                    (&mut verdicts.blockers, unchecked(cause))
                }
            };
            notes.extend(messages.into_iter().map(|message| NodeNote { node: node.clone(), message }));
        }
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use refit_protocol::{Finding, Report};

    use super::*;

    #[test]
    fn only_a_host_that_says_so_has_passed() {
        let findings = vec![Finding { check: "Disk".into(), message: "full".into() }];
        let states = [
            (
                "fit",
                AgentState::Reported(Report {
                    log: vec!["by table".into()],
                    ..Report::new(Outcome::Done, "fit")
                }),
            ),
            ("full", AgentState::Reported(Report { findings, ..Report::new(Outcome::Untouched, "fix it") })),
            ("lost", AgentState::Lost("OutOfpods".into())),
        ];
        let verdicts =
            Verdicts::of(states.map(|(node, state)| (node.to_owned(), state)).into(), Duration::ZERO);
        let lines = |notes: &[NodeNote]| notes.iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(lines(&verdicts.warnings), ["fit: by table"]);
        assert_eq!(
            lines(&verdicts.blockers),
            ["full: [Disk] full", "full: fix it", "lost: its host could not be checked: OutOfpods"]
        );
    }
}
