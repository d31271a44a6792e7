//! Several instances in one management cluster.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::azure::Azure;
use refit_sandbox::karpenter::{Karpenter, Launch};
use refit_sandbox::scale_sets::{self, CLUSTER, POOL};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, Fault, User, create_namespace, wait_until};
use serde_json::{Value, json};

use crate::assert_has;
use crate::bed::until_phase;
use crate::fleet::{Fleet, NEEDED};
use crate::program::{IMAGE, Program, kubectl};

const FILTER: &str = "cluster.x-k8s.io/watch-filter";

#[tokio::test]
async fn a_cluster_has_one_instance_and_can_change_hands_in_the_middle_of_a_node() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1", "w2", "w3"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1", "w2", "w3"]).await?;
    fleet.workload.simulate("w2", &[Fault::HoldApply]).await?;
    let label =
        async |labels: Value| fleet.patch("Cluster", "edge", json!({"metadata": {"labels": labels}})).await;
    let [blue, green, elsewhere] =
        ["--watch-filter=blue", "--watch-selector=team=green", "--watch-namespace=other"]
            .map(|shard| fleet.operator(&format!("--controllers upgrade,eks-anywhere {shard}")));
    let status = wait_until("each share has a leader, and this cluster has one", async || {
        let status = fleet.refit("status -o json").ends_with(0).await.ok()?;
        Some(serde_json::from_str::<Value>(&status).ok()?)
            .filter(|it| it["leaseHolder"].is_string() && it["leaders"].as_array().unwrap().len() == 4)
    });
    assert_has(status.await?["leaseHolder"].as_str().unwrap(), "operator(upgrade)/");

    let upgrade = format!(
        "upgrade -n fleet --machine-deployment md --to {} --yes {IMAGE}",
        fleet.workload.plane.new_version()
    );
    assert_has(&fleet.refit(&upgrade).ends_with(1).await?, "fleet/edge is in none of Refit's shards");
    label(json!({FILTER: "blue"})).await?;
    let command = fleet.refit(&upgrade);
    until_phase(&fleet.management, "w2", NodePhase::Applying).await?;
    for idle in [&green, &elsewhere] {
        assert!(!idle.get("/metrics").await?.contains("refit_api_writes_total{"), "{}", idle.said());
        assert!(!idle.get("/metrics").await?.contains(r#"peer="workload""#), "it connected");
    }

    label(json!({FILTER: null, "team": "green"})).await?;
    green.until_it_serves("/metrics", r#"phase="Applying""#).await?;
    wait_until("blue lets go", async || !blue.get("/metrics").await.unwrap().contains(r#"phase="Applying""#))
        .await?;
    fleet.workload.simulate("w2", &[]).await?;
    assert_has(&command.ends_with(0).await?, "this command only follows it");
    fleet.until_annotation("MachineDeployment", "md", NEEDED, None).await?;
    assert!(blue.said().contains("\"cordon w2") && !blue.said().contains("\"cordon w3"));
    assert!(green.said().contains("uncordon w2") && green.said().contains("\"cordon w3"));
    assert!(!elsewhere.get("/metrics").await?.contains("refit_api_writes_total{"));
    assert_eq!(fleet.workload.old_nodes().await?, [""; 0]);
    fleet.workload.promises.verify().await
}

#[tokio::test]
async fn karpenters_claims_go_with_the_labels_of_their_class() -> Result<()> {
    let (launched, goal) = (Launch::default(), Launch { identities: vec!["logs"], ..Launch::default() });
    let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start().await?, &launched).await?;
    let vm = karpenter.launch("a", &launched).await?.vm;
    let flags = "run --controllers karpenter --karpenter-mode own --karpenter-audit-interval 1s --watch-selector team=a \
                 --log-format json --metrics-bind-address 127.0.0.1:0 --health-probe-bind-address 0";
    let operator = Program::with(&karpenter.variables(&goal), &plane.kubeconfig(User::Refit), flags);
    operator.until_it_serves("/metrics", r#"refit_leader{lease="refit-karpenter-"#).await?;
    operator.until_it_serves("/metrics", r#"controller="node-claim",result="success""#).await?;
    operator.until_it_serves("/metrics", r#"controller="node-class",result="success""#).await?;
    assert!(karpenter.azure.requests().is_empty(), "it read Azure for another instance's claim");
    assert!(!operator.get("/metrics").await?.contains("refit_api_writes_total{"));
    assert_eq!(karpenter.identities_of(&vm), launched.identities);

    kubectl(&plane, "label aksnodeclass default team=a").ends_with(0).await?;
    wait_until("the VM has the identity", async || karpenter.identities_of(&vm) == goal.identities).await
}

#[tokio::test]
async fn scale_sets_are_divided_by_namespace_and_by_the_labels_of_their_cluster() -> Result<()> {
    let plane = ControlPlane::start(Controllers::None).await?;
    create_namespace(&plane.client(), "refit-system").await?;
    let fleet = scale_sets::Fleet::new(&plane, ClusterApi::V1_14, Azure::start().await?)?;
    fleet.install().await?;
    let (mut a, mut b) = (fleet.add("a", 1, json!({})).await?, fleet.add("b", 1, json!({})).await?);
    let [by_namespace, by_label] = ["--watch-namespace a", "--watch-selector team=b"].map(|shard| {
        let flags = format!(
            "run --controllers scale-set-pools {shard} --metrics-bind-address 0 --health-probe-bind-address 0"
        );
        Program::with(&fleet.azure.variables(), &plane.kubeconfig(User::Refit), &flags)
    });
    by_label.until_it_says("leading").await?;
    a.play_until_settled(1).await?;
    assert_eq!(b.get(POOL, b.name).await?["metadata"]["finalizers"], Value::Null);

    b.patch(CLUSTER, "b", json!({"metadata": {"labels": {"team": "b"}}})).await?;
    b.play_until_settled(1).await?;
    for (operator, own, other) in [(by_namespace, "key=a/", "key=b/"), (by_label, "key=b/", "key=a/")] {
        assert!(operator.said().contains(own) && !operator.said().contains(other));
    }
    Ok(())
}
