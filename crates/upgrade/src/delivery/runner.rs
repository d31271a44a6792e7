//! Runs one step on many hosts at once for a command. It needs no CRD and no operator.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};
use refit_api::{NodeRole, names};
use refit_protocol::{Report, Version};
use refit_runtime::{Index, Key, Scope, Table, describe};
use tokio::time::{Instant, sleep};

use super::{Delivery, NotCarried, Progress, RESTARTS, Task, pod_name, progress};
use crate::observe::{AgentPod, AgentState};

const CREATED_AT_ONCE: usize = 25;

/// How long a kubelet may complain, as of an image that it cannot pull, before that is the answer.
const LONGEST_COMPLAINT: Duration = Duration::from_secs(45);

/// A node to visit.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub role: NodeRole,
    /// Its kubelet's.
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Reported(Report),
    /// Why the host gave none.
    Missing(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The user may not create the agent's pods.
    #[error("{}", describe(.0))]
    Refused(kube::Error),
    #[error("interrupted before every host had answered")]
    Interrupted,
}

/// One run. Its pods stay until [`Runner::clean_up`].
pub struct Runner {
    client: Client,
    delivery: Delivery,
    pub(super) id: String,
    pub(super) namespace: String,
}

/// A task on its way to an answer.
struct Visit {
    task: Task,
    restarts: u32,
    has_pod: bool,
    complaining_since: Option<Instant>,
    answer: Option<Answer>,
}

impl Runner {
    pub fn new(client: &Client, namespace: &str, delivery: Delivery) -> Self {
        let id = format!("{:08x}", RandomState::new().hash_one(namespace) >> 32);
        Self { client: client.clone(), delivery, id, namespace: namespace.to_owned() }
    }

    /// What each task's request must carry.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn selector(&self) -> String {
        format!("{}={}", names::AGENT_FOR, self.id)
    }

    /// Returns each node's answer. No host holds up another's past `timeout`.
    pub async fn run(
        &self,
        tasks: impl IntoIterator<Item = Task>,
        timeout: Duration,
        interrupted: impl Future<Output = ()>,
    ) -> Result<BTreeMap<String, Answer>, RunError> {
        let scope = Scope::namespace(&self.namespace).labelled(&self.selector());
        let index = Index::<AgentPod>::of::<Pod>(&self.client, scope);
        // Nodes whose names begin alike differ only in their attempts' numbers.
        let attempts = (0..).map(|number| number * (RESTARTS + 1));
        let mut visits: Vec<_> = tasks
            .into_iter()
            .zip(attempts)
            .map(|(task, attempt)| Visit::new(Task { attempt, ..task }))
            .collect();
        let pause = Duration::from_millis(250 + 5 * visits.len() as u64);
        let mut interrupted = pin!(interrupted);
        self.create_pods(&mut visits).await?;
        let started = Instant::now();
        while visits.iter().any(|visit| visit.answer.is_none()) {
            let listed = tokio::select! {
                listed = async { sleep(pause).await; index.list().await } => listed,
                () = &mut interrupted => return Err(RunError::Interrupted),
            };
            let overdue = (started.elapsed() >= timeout).then_some(timeout);
            for visit in visits.iter_mut().filter(|visit| visit.answer.is_none()) {
                visit.observe(&self.pod_of(&visit.task, &listed), overdue);
            }
            self.create_pods(&mut visits).await?;
        }
        Ok(visits.into_iter().filter_map(|visit| Some((visit.task.request.node, visit.answer?))).collect())
    }

    /// An agent that is still running removes its files when its pod is deleted.
    pub async fn clean_up(&self) -> Result<(), kube::Error> {
        let own = ListParams::default().labels(&self.selector());
        self.pods().delete_collection(&DeleteParams::default(), &own).await.map(drop)
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// A node that cannot have a pod has its answer at once.
    async fn create_pods(&self, visits: &mut [Visit]) -> Result<(), RunError> {
        let creations =
            visits.iter_mut().filter(|visit| !visit.has_pod && visit.answer.is_none()).map(async |visit| {
                match Box::pin(self.create_pod(&visit.task)).await {
                    Ok(()) => visit.has_pod = true,
                    Err(NotCarried::Request(kube::Error::Api(status)))
                        if matches!(status.code, 401 | 403) =>
                    {
                        return Err(RunError::Refused(kube::Error::Api(status)));
                    }
                    Err(error) => visit.answer = Some(Answer::Missing(error.to_string())),
                }
                Ok(())
            });
        // Every request is awaited, so that none can land after the cleaning up.
        let created: Vec<_> = stream::iter(creations).buffer_unordered(CREATED_AT_ONCE).collect().await;
        created.into_iter().collect()
    }

    async fn create_pod(&self, task: &Task) -> Result<(), NotCarried> {
        let mut pod = self.delivery.pod(task);
        if let Delivery::Carried(carried) = &self.delivery {
            carried.equip(&self.client, &self.namespace, &mut pod).await?;
        }
        self.pods().create(&PostParams::default(), &pod).await?;
        Ok(())
    }

    fn pod_of(&self, task: &Task, listed: &Result<Table<AgentPod>, kube::Error>) -> AgentPod {
        let name = pod_name(&task.request.id, &task.request.node, task.request.step, task.attempt);
        let state = match listed.as_ref().map(|pods| pods.get(&Key::new(&self.namespace, name))) {
            Ok(Some(pod)) => return pod.view.clone(),
            Ok(None) => AgentState::Lost("its pod was deleted".into()),
            Err(error) => AgentState::Underway(Some(describe(error))),
        };
        AgentPod {
            is_only_created: false,
            step: None,
            update: None,
            node: None,
            created: None,
            terminating: false,
            is_admitted: false,
            progress: None,
            state,
        }
    }
}

impl Visit {
    fn new(task: Task) -> Self {
        Self { task, restarts: 0, has_pod: false, complaining_since: None, answer: None }
    }

    fn observe(&mut self, pod: &AgentPod, overdue: Option<Duration>) {
        let complaining_since = self.complaining_since.take();
        match progress(Some(pod), self.task.request.step, self.restarts, overdue) {
            Progress::NotStarted | Progress::Running(None) => {}
            Progress::Running(Some(complaint)) => {
                let since = *self.complaining_since.insert(complaining_since.unwrap_or_else(Instant::now));
                if since.elapsed() > LONGEST_COMPLAINT {
                    self.answer = Some(Answer::Missing(complaint));
                }
            }
            Progress::Refused(why) => {
                self.answer = Some(Answer::Missing(format!("the agent cannot start: {why}")))
            }
            Progress::Replace => {
                self.restarts += 1;
                self.task.attempt += 1;
                self.has_pod = false;
            }
            Progress::Ended(report) if matches!(pod.state, AgentState::Reported(_)) => {
                self.answer = Some(Answer::Reported(report));
            }
            Progress::Ended(report) => self.answer = Some(Answer::Missing(report.message)),
        }
    }
}
