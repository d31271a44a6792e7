//! The cluster that the upgrade demo and `up` start.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use refit_sandbox::{
    ControlPlane, Controllers, KubeletOptions, Kubelets, SIMULATE, SimulatedNode, User, Workload,
    create_namespace,
};

use crate::refit;

/// Simulated nodes pull no image and read no folder, but Refit asks for both.
pub const AGENT_IMAGE: &str = "refit.test/refit:dev";
pub const SOURCE: &str = "file:///opt/kubernetes";

pub const MAX_UNAVAILABLE: u32 = 4;
pub const UNLUCKY_NODE: &str = "worker-b2";

const ZONES: [char; 3] = ['a', 'b', 'c'];
const WORKERS_PER_ZONE: usize = 9;
const NAMESPACE: &str = "shop";
/// The name, the replicas, and how many of them may be down.
const WORKLOADS: [(&str, i32, i32); 4] =
    [("web", 24, 4), ("api", 15, 3), ("queue", 6, 1), ("database", 3, 1)];

pub struct Cluster {
    _kubelets: Kubelets,
    pub plane: ControlPlane,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        println!("Starting a cluster on 127.0.0.1 ...");
        let plane = ControlPlane::start(Controllers::Workloads).await?;
        let (client, old) = (plane.client(), plane.old_version());
        let options = KubeletOptions {
            update_time: Duration::from_secs(2),
            pod_start_time: Duration::from_millis(500),
            ..KubeletOptions::default()
        };
        let kubelets = Kubelets::start(client.clone(), options);

        let mut nodes = Vec::new();
        for zone in ZONES {
            let workers = (1..=WORKERS_PER_ZONE)
                .map(|n| SimulatedNode::worker(&format!("worker-{zone}{n}"), old.clone()));
            let all = workers.chain([SimulatedNode::control_plane(&format!("control-{zone}"), old.clone())]);
            nodes.extend(all.map(|node| node.zone(&format!("zone-{zone}"))));
        }
        try_join_all(nodes.iter().map(|node| node.create(&client))).await?;
        create_namespace(&client, NAMESPACE).await?;
        let workloads = WORKLOADS.map(|(name, replicas, down)| {
            Workload::new(name, replicas).namespace(NAMESPACE).max_unavailable(down)
        });
        try_join_all(workloads.iter().map(|workload| workload.create(&client))).await?;

        let pods: i32 = WORKLOADS.iter().map(|(_, replicas, _)| replicas).sum();
        println!(
            "\n  Real       etcd, and the API server, controller manager and scheduler of {new};\n             \
             {apps} Deployments with {pods} pods, their disruption budgets, and every eviction.\n  \
             Simulated  {zones} control-plane nodes and {workers} workers at {old}, in {zones} zones:\n             \
             their kubelets, containers and Refit's agent. No host is changed.",
            new = plane.new_version(),
            apps = WORKLOADS.len(),
            zones = ZONES.len(),
            workers = ZONES.len() * WORKERS_PER_ZONE,
        );
        Ok(Self { _kubelets: kubelets, plane })
    }
}

pub async fn up() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (plane, new) = (&cluster.plane, cluster.plane.new_version());
    println!(
        "
In another terminal:

{setup}

  kubectl get nodes
  kubectl annotate node {UNLUCKY_NODE} {SIMULATE}=bad-kubelet-once
  refit plan --to {new} --source {SOURCE}
  refit upgrade --to {new} --source {SOURCE} --max-unavailable {MAX_UNAVAILABLE}
  refit status
  refit resume

Ctrl-C here removes the cluster.",
        setup = shell_setup(plane, [("REFIT_AGENT_IMAGE".to_owned(), AGENT_IMAGE.to_owned())])?,
    );
    std::future::pending().await
}

/// Commands that point a shell at the cluster, with `variables` set too.
pub fn shell_setup(
    plane: &ControlPlane,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<String> {
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(Cow::into_owned);
    let folder_of = |program: &Path| quoted(program.parent().unwrap_or(program));
    let mut lines = vec![
        format!("  export KUBECONFIG={}", quoted(&plane.kubeconfig(User::Admin))?),
        format!("  export PATH={}:{}:\"$PATH\"", folder_of(&refit::path()?)?, folder_of(&plane.kubectl())?),
    ];
    for (name, value) in variables {
        lines.push(format!("  export {name}={}", shlex::try_quote(&value)?));
    }
    Ok(lines.join("\n"))
}
