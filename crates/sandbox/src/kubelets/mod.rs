//! Plays the kubelet and Refit's agent for simulated Nodes.
//!
//! One loop follows Nodes and pods. Each pod's work is a task of its own, so none waits for another.

mod cluster;
mod due;
mod fault;
mod host;
mod status;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, ResourceExt};
use refit_api::names;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::cluster::Cluster;
pub use self::fault::{Fault, SIMULATE, simulate};
use self::host::{Host, Journal};
pub(crate) use self::status::ready_condition;
use crate::watch::{events, has_ended, is_agent, is_ready, node_of, phase_of};

/// The label, with the value `true`, of the Nodes that are played.
pub const SIMULATED: &str = "refit.dev/simulated";

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// By default everything is instant.
#[derive(Clone, Copy, Debug, Default)]
pub struct KubeletOptions {
    /// How long the agent's Apply step takes.
    pub update_time: Duration,
    /// How long an ordinary pod takes to become Ready.
    pub pod_start_time: Duration,
    /// Leave ordinary pods alone.
    pub agents_only: bool,
    /// Renew the Nodes' Leases. A [`ControlPlane`](crate::ControlPlane) needs none; other clusters do.
    pub heartbeats: bool,
}

/// The simulation, which runs until this is dropped.
#[must_use = "the kubelets stop when this is dropped"]
pub struct Kubelets {
    _task: Task,
}

impl Kubelets {
    pub fn start(client: Client, options: KubeletOptions) -> Self {
        let simulation =
            Simulation { cluster: Cluster(client), options, machines: HashMap::new(), pods: HashMap::new() };
        Self { _task: spawn(simulation.run()) }
    }
}

type Task = AbortOnDropHandle<()>;

fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(work))
}

struct Simulation {
    cluster: Cluster,
    options: KubeletOptions,
    /// By Node name.
    machines: HashMap<String, Machine>,
    /// By UID.
    pods: HashMap<String, PodWork>,
}

struct Machine {
    host: Arc<Host>,
    journal: Arc<Journal>,
    readiness: Option<Task>,
    _heartbeat: Option<Task>,
}

/// A pod that has to start or to stop. It has no task until its Node is known.
struct PodWork {
    pod: Arc<Pod>,
    task: Option<Task>,
}

impl Simulation {
    async fn run(mut self) {
        let client = &self.cluster.0;
        let simulated = Config::default().labels(&format!("{SIMULATED}=true"));
        let mut nodes = events(Api::<Node>::all(client.clone()), simulated);
        let bound = Config::default().fields("spec.nodeName!=");
        let played = if self.options.agents_only { bound.labels(names::AGENT_FOR) } else { bound };
        let mut pods = events(Api::<Pod>::all(client.clone()), played);
        let (mut listed_nodes, mut listed_pods) = (HashSet::new(), HashSet::new());
        loop {
            tokio::select! {
                Some(event) = nodes.next() => {
                    if let Some(node) = prune(&mut self.machines, &mut listed_nodes, event, Node::name_any) {
                        self.on_node(&node);
                    }
                }
                Some(event) = pods.next() => {
                    if let Some(pod) = prune(&mut self.pods, &mut listed_pods, event, uid) {
                        self.on_pod(pod);
                    }
                }
            }
        }
    }

    fn on_node(&mut self, node: &Node) {
        let name = node.name_any();
        if self.machines.get(&name).is_none_or(|known| known.host.uid != uid(node)) {
            self.boot(node);
        }
        let Some(machine) = self.machines.get_mut(&name) else { return };
        machine.host.notice_change();
        for unknown in Fault::on(node).filter_map(Result::err) {
            eprintln!(
                "Node {name} asks for the unknown fault {unknown:?}; docs/sandbox.md lists the faults."
            );
        }

        let ready = !Fault::on(node).any(|fault| fault == Ok(Fault::NotReady));
        if ready != is_ready(node) {
            let (cluster, uid) = (self.cluster.clone(), uid(node));
            let status = json!({"conditions": [ready_condition(ready)]});
            machine.readiness =
                Some(spawn(async move { cluster.set_node_status(&name, &uid, status).await }));
        }
    }

    fn boot(&mut self, node: &Node) {
        let name = node.name_any();
        let host =
            Arc::new(Host::new(name.clone(), uid(node), self.cluster.clone(), self.options.update_time));
        let heartbeat = self.options.heartbeats.then(|| spawn(beat(self.cluster.clone(), Arc::clone(&host))));
        let machine = Machine { host, journal: Arc::default(), readiness: None, _heartbeat: heartbeat };
        for work in self.pods.values_mut().filter(|work| node_of(&work.pod) == Some(&name)) {
            work.task = Some(machine.play(&self.cluster, &work.pod, self.options));
        }
        self.machines.insert(name, machine);
    }

    fn on_pod(&mut self, pod: Pod) {
        let starts = if is_agent(&pod) { !has_ended(&pod) } else { phase_of(&pod) == "Pending" };
        if !starts && !is_stopping(&pod) {
            self.pods.remove(&uid(&pod));
        } else if self.pods.get(&uid(&pod)).is_none_or(|work| is_stopping(&work.pod) != is_stopping(&pod)) {
            let pod = Arc::new(pod);
            let machine = node_of(&pod).and_then(|node| self.machines.get(node));
            let task = machine.map(|machine| machine.play(&self.cluster, &pod, self.options));
            self.pods.insert(uid(&*pod), PodWork { pod, task });
        }
    }
}

impl Machine {
    fn play(&self, cluster: &Cluster, pod: &Arc<Pod>, options: KubeletOptions) -> Task {
        let (cluster, pod) = (cluster.clone(), Arc::clone(pod));
        let (host, journal) = (Arc::clone(&self.host), Arc::clone(&self.journal));
        spawn(async move {
            if is_stopping(&pod) {
                cluster.remove_pod(&pod).await;
            } else if is_agent(&pod) {
                host.run_agent(&journal, &pod).await;
            } else {
                sleep(options.pod_start_time).await;
                cluster.set_pod_status(&pod, status::of_workload(&pod)).await;
            }
        })
    }
}

async fn beat(cluster: Cluster, host: Arc<Host>) {
    loop {
        // Whoever made the Node may be about to make its Lease.
        sleep(HEARTBEAT_INTERVAL).await;
        cluster.renew_lease(&host.name, &host.uid).await;
    }
}

/// Drops what `event` shows to be gone, and returns the object that it shows to exist.
fn prune<K, V>(
    known: &mut HashMap<String, V>,
    listed: &mut HashSet<String>,
    event: Event<K>,
    key: fn(&K) -> String,
) -> Option<K> {
    match event {
        Event::Apply(object) => return Some(object),
        Event::InitApply(object) => {
            listed.insert(key(&object));
            return Some(object);
        }
        Event::Delete(object) => drop(known.remove(&key(&object))),
        Event::Init => listed.clear(),
        Event::InitDone => known.retain(|key, _| listed.contains(key)),
    }
    None
}

fn uid(object: &impl ResourceExt) -> String {
    object.uid().unwrap_or_default()
}

fn is_stopping(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}
