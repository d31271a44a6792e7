//! `refit plan` against seeded random clusters, with the Eviction API and the scheduler as judges.
//!
//! Like `kubectl drain`, the drains here evict the pods that they first find. They share no code with Refit's.
//! `REFIT_SEEDS=100..200` tries other clusters.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{EvictParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use refit_sandbox::{BarePod, Controllers, ForeignKind, SimulatedNode, create_namespace, wait_until};
use serde_json::{Value, from_value, json};

use crate::bed::Bed;
use crate::program::IMAGE;
use crate::workloads::{Apps, HOST, THING, pod_of};

const SEEDS: Range<u64> = 0..12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Forecast {
    Clear,
    Warned,
    Certain,
}

/// One seed's nodes and namespace, which share their name.
struct Plot<'a> {
    bed: &'a Bed,
    client: Client,
    name: String,
    nodes: Vec<String>,
}

#[tokio::test]
async fn every_drain_that_blocks_was_named_and_none_called_certain_goes_through() -> Result<()> {
    let bed = Bed::bare(Controllers::Workloads, &[], 1).await?;
    ForeignKind::install(&bed.plane.client(), &[THING]).await?;
    let asked = refit_model::asked_seeds();
    let plots = futures::stream::iter(asked.clone().unwrap_or(SEEDS)).map(async |seed| {
        let judged = async { Plot::sow(&bed, seed).await?.judge().await };
        judged.await.with_context(|| format!("seed {seed}"))
    });
    let results: Vec<_> = plots.buffer_unordered(4).try_concat().await?;

    for kind in [
        (Forecast::Clear, true),
        (Forecast::Warned, true),
        (Forecast::Warned, false),
        (Forecast::Certain, false),
    ] {
        let count = results.iter().filter(|result| **result == kind).count();
        println!("{:?}, and {}: {count}", kind.0, if kind.1 { "drained" } else { "blocked" });
        ensure!(count > 0 || asked.is_some(), "no drain was {kind:?}, so these seeds prove too little");
    }
    Ok(())
}

impl<'a> Plot<'a> {
    async fn sow(bed: &'a Bed, seed: u64) -> Result<Self> {
        let (mut random, client, name) = (Rng::with_seed(seed), bed.plane.client(), format!("s{seed}"));
        let nodes: Vec<_> = (0..random.usize(1..=4)).map(|number| format!("{name}-w{number}")).collect();
        create_namespace(&client, &name).await?;
        for node in &nodes {
            SimulatedNode::worker(node, bed.plane.old_version()).label("plot", &name).create(&client).await?;
        }
        let plot = Self { bed, client, name, nodes };
        wait_until("the nodes accept pods", async || {
            let nodes =
                plot.all_nodes().list(&ListParams::default().labels(&format!("plot={}", plot.name))).await?;
            ensure!(nodes.iter().all(|node| json!(node.spec)["taints"].is_null()), "one is tainted");
            Ok(())
        })
        .await?;
        if random.u8(..3) == 0 {
            plot.patch_node(&plot.nodes[0], json!({"taints": [{"key": "special", "effect": "NoSchedule"}]}))
                .await?;
        }
        for number in 0..random.usize(2..=4) {
            plot.add_application(&format!("app{number}"), &mut random).await?;
        }
        Ok(plot)
    }

    async fn add_application(&self, app: &str, random: &mut Rng) -> Result<()> {
        let (replicas, selector) = (random.u8(1..=4), json!({"matchLabels": {"app": app}}));
        let some_node = self.nodes[random.usize(..self.nodes.len())].clone();
        let apps = Apps { bed: self.bed, namespace: &self.name };
        let sort = random.u8(..10);
        if sort == 0 {
            let homes: Vec<_> =
                (0..replicas).map(|_| &*self.nodes[random.usize(..self.nodes.len())]).collect();
            apps.database(app, &homes).await?;
        } else if sort == 1 {
            // As Longhorn's: its operator drops the budget once the node is cordoned.
            apps.owned_pod(app, app, &apps.thing(app).await?, &json!({"nodeName": some_node})).await?;
            apps.budget(&format!("operators-{some_node}-{app}"), app, &json!({"spec": {"minAvailable": 1}}))
                .await?;
            return self.pods_at_rest().await.map(drop);
        } else if sort == 2 {
            for number in 0..replicas {
                let pod = BarePod::new(&format!("{app}-{number}"), &some_node).namespace(&self.name);
                pod.label("app", app).create(&self.client).await?;
            }
        } else {
            let cpu = ["250m", "1", "2", "3"][random.usize(..4)];
            let container = json!({"name": "app", "image": "registry.test/app:1", "resources": {"requests": {"cpu": cpu}}});
            let mut template =
                pod_of(app, &json!({"containers": [container], "nodeSelector": {"plot": self.name}}));
            match random.u8(..12) {
                0 => template["spec"]["nodeSelector"][HOST] = json!(some_node),
                1 | 2 => {
                    template["spec"]["affinity"] = json!({"podAntiAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": HOST}]}})
                }
                3 | 4 => template["spec"]["tolerations"] = json!([{"key": "special", "operator": "Exists"}]),
                5 => template["metadata"]["annotations"] = json!({"refit.dev/simulate": "not-ready"}),
                6 | 7 => template["spec"]["tolerations"] = json!([{"operator": "Exists"}]),
                8 => template["spec"]["nodeName"] = json!(some_node),
                _ => {}
            }
            let spec = json!({"replicas": replicas, "selector": selector, "template": template});
            let deployment = from_value(json!({"metadata": {"name": app}, "spec": spec}))?;
            self.api::<Deployment>().create(&PostParams::default(), &deployment).await?;
        }
        let budgets = match random.u8(..14) {
            0 | 1 => vec![],
            2 => vec![json!({"maxUnavailable": 0})],
            3 => vec![json!({"minAvailable": replicas})],
            4 => vec![json!({"maxUnavailable": 1}), json!({"maxUnavailable": 2})],
            5 | 6 => vec![json!({"minAvailable": "50%"})],
            7 | 8 => vec![json!({"minAvailable": replicas - 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})],
            _ => vec![json!({"maxUnavailable": 1})],
        };
        for (number, mut spec) in budgets.into_iter().enumerate() {
            spec["selector"] = selector.clone();
            let budget = from_value(json!({"metadata": {"name": format!("{app}-{number}")}, "spec": spec}))?;
            self.api::<PodDisruptionBudget>().create(&PostParams::default(), &budget).await?;
        }
        // One at a time, so that a seed puts much the same pods on the same nodes.
        self.pods_at_rest().await.map(drop)
    }

    /// For each node: what the plan said, and whether it could be drained.
    async fn judge(&self) -> Result<Vec<(Forecast, bool)>> {
        let (mut results, apps) = (Vec::new(), Apps { bed: self.bed, namespace: &self.name });
        for node in &self.nodes {
            self.patch_node(node, json!({"unschedulable": true})).await?;
            self.pods_at_rest().await?;
            let plan = self.plan(node).await?;
            for budget in self.api::<PodDisruptionBudget>().list(&ListParams::default()).await? {
                if budget.name_any().starts_with(&format!("operators-{node}-")) {
                    apps.delete::<PodDisruptionBudget>(&budget.name_any()).await?;
                }
            }
            let forecast = match (plan["blockers"][0].is_null(), plan["warnings"][0].is_null()) {
                (false, _) => Forecast::Certain,
                (true, false) => Forecast::Warned,
                (true, true) => Forecast::Clear,
            };
            let stuck = self.drain(node).await?;
            let notes = format!("{} {}", plan["blockers"], plan["warnings"]);
            let is_named = |app: &String| notes.contains(app) || notes.contains("too little room");
            ensure!(stuck.iter().all(is_named), "{stuck:?} cannot leave {node}, and the plan said: {notes}");
            ensure!(
                forecast != Forecast::Certain || !stuck.is_empty(),
                "{node} was drained despite: {notes}"
            );
            results.push((forecast, stuck.is_empty()));
            self.patch_node(node, json!({"unschedulable": null})).await?;
        }
        Ok(results)
    }

    /// With the consents that are Refit's to ask for, and that the Eviction API knows nothing of.
    async fn plan(&self, node: &str) -> Result<Value> {
        let version = self.bed.plane.new_version();
        let program =
            self.bed.refit(&format!("plan --to {version} -l {HOST}={node} --force {IMAGE} -o json"));
        let plan: Value =
            wait_until("the plan is whole", async || serde_json::from_str(&program.said()).ok()).await?;
        program.ends_with((!plan["blockers"][0].is_null()).into()).await?;
        Ok(plan)
    }

    /// Returns the applications whose pods are refused although nothing more will change.
    async fn drain(&self, node: &str) -> Result<Vec<String>> {
        let mut found = self.pods_at_rest().await?;
        found.retain(|pod| json!(pod.spec)["nodeName"] == node);
        'again: loop {
            let mut refused = Vec::new();
            for pod in
                self.pods_at_rest().await?.iter().filter(|pod| found.iter().any(|it| it.uid() == pod.uid()))
            {
                match self.api::<Pod>().evict(&pod.name_any(), &EvictParams::default()).await {
                    Ok(_) => continue 'again,
                    Err(kube::Error::Api(status)) if matches!(status.code, 429 | 500) => {
                        refused.push(pod.labels()["app"].clone());
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            return Ok(refused);
        }
    }

    /// Once every pod exists, runs or has been turned away by the scheduler, and the budgets know it.
    async fn pods_at_rest(&self) -> Result<Vec<Pod>> {
        wait_until("the namespace is at rest", async || {
            let pods = self.api::<Pod>().list(&ListParams::default()).await?.items;
            let says = |pod: &Pod, kind: &str, status: &str| {
                let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
                conditions.any(|it| it.type_ == kind && it.status == status)
            };
            for pod in &pods {
                let placed = json!(pod.status)["phase"] == "Running" || says(pod, "PodScheduled", "False");
                ensure!(
                    placed && pod.metadata.deletion_timestamp.is_none(),
                    "{} is on its way",
                    pod.name_any()
                );
            }
            let of = |app: String| pods.iter().filter(move |pod| pod.labels()["app"] == app);
            for deployment in self.api::<Deployment>().list(&ListParams::default()).await? {
                ensure!(
                    json!(deployment.spec)["replicas"] == of(deployment.name_any()).count(),
                    "pods are missing"
                );
            }
            for set in self.api::<StatefulSet>().list(&ListParams::default()).await? {
                ensure!(json!(set.spec)["replicas"] == of(set.name_any()).count(), "members are missing");
            }
            for budget in self.api::<PodDisruptionBudget>().list(&ListParams::default()).await? {
                let (spec, status) = (json!(budget.spec), json!(budget.status));
                let covered: Vec<_> =
                    of(spec["selector"]["matchLabels"]["app"].as_str().unwrap().into()).collect();
                let ready = covered.iter().filter(|pod| says(pod, "Ready", "True")).count();
                let counted = status["expectedPods"] == covered.len()
                    || covered.iter().all(|it| it.owner_references().is_empty());
                let current = status["observedGeneration"] == 1 && status["disruptedPods"].is_null();
                if !(current && counted && status["currentHealthy"] == ready) {
                    self.have_recounted(&budget).await?;
                    bail!("a budget says {status}");
                }
            }
            Ok(pods)
        })
        .await
    }

    /// When a pod under two budgets changes, Kubernetes counts only one of them again.
    async fn have_recounted(&self, budget: &PodDisruptionBudget) -> Result<()> {
        let touch = json!({"metadata": {"annotations": {"example.test/seen": budget.resource_version()}}});
        let budgets = self.api::<PodDisruptionBudget>();
        budgets.patch(&budget.name_any(), &PatchParams::default(), &Patch::Merge(touch)).await?;
        Ok(())
    }

    async fn patch_node(&self, node: &str, spec: Value) -> Result<()> {
        self.all_nodes().patch(node, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(())
    }

    fn all_nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    fn api<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }
}
