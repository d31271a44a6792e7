//! What `refit plan` says of hosts.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_sandbox::{Controllers, Fault, wait_until};
use refit_upgrade::plan::addons;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::bed::Bed;
use crate::program::{IMAGE, Program, apply, kubectl};

fn check(bed: &Bed, flags: &str) -> Program {
    bed.refit(format!("plan --to {} --check-hosts {IMAGE} {flags}", bed.plane.new_version()).trim())
}

async fn live_pods(bed: &Bed) -> Result<usize> {
    let pods = Api::<Pod>::all(bed.plane.client()).list(&ListParams::default()).await?;
    Ok(pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).count())
}

async fn assert_no_trace(bed: &Bed) -> Result<()> {
    assert_eq!(live_pods(bed).await?, 0);
    for namespace in Api::<Namespace>::all(bed.plane.client()).list(&ListParams::default()).await? {
        let name = namespace.name_any();
        assert!(
            !name.starts_with("refit") || namespace.metadata.deletion_timestamp.is_some(),
            "{name} stays"
        );
    }
    assert_has(&kubectl(&bed.plane, "get crds").ends_with(0).await?, "No resources found");
    Ok(())
}

#[tokio::test]
async fn hosts_are_checked_in_a_cluster_without_refit_and_nothing_stays() -> Result<()> {
    let bed = Bed::bare(Controllers::None, &["cp", "w1", "w2", "w3"], 1).await?;
    let said = check(&bed, "").ends_with(0).await?;
    assert_has(&said, "Checking 4 hosts");
    assert_has(&said, "Every host passed its checks");
    assert_no_trace(&bed).await?;

    bed.simulate("w2", &[Fault::BadDigest]).await?;
    let said = check(&bed, "-o json").ends_with(1).await?;
    let plan: Value = serde_json::from_str(&said[said.find('{').unwrap()..])?;
    let [blocker] = &plan["blockers"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert_eq!(blocker["node"], "w2");
    assert_has(blocker["message"].as_str().unwrap(), "does not match its SHA-256");

    bed.simulate("w3", &[Fault::Silent]).await?;
    assert_has(&check(&bed, "--step-timeout 1s").ends_with(1).await?, "w3: its host could not be checked");
    assert_no_trace(&bed).await?;

    let waiting = check(&bed, "");
    wait_until("every host has a pod", async || {
        ensure!(live_pods(&bed).await? == 4);
        Ok(())
    })
    .await?;
    waiting.signal(Signal::INT);
    assert_has(&waiting.ends_with(1).await?, "interrupted");
    assert_no_trace(&bed).await
}

#[tokio::test]
async fn hosts_and_addons_that_are_anothers_are_named() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 1).await?;
    kubectl(&bed.plane, "label node w1 cloud.google.com/gke-nodepool=a").ends_with(0).await?;
    kubectl(&bed.plane, "annotate node w2 cluster.x-k8s.io/machine=m2").ends_with(0).await?;
    let said = check(&bed, "").ends_with(1).await?;
    for part in ["Checking 1 host", "w1: Google GKE manages it", "w2: Cluster API owns it as the Machine m2"]
    {
        assert_has(&said, part);
    }
    assert_eq!(live_pods(&bed).await?, 0);

    let labels = json!({"k8s-app": "kube-dns"});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "dns", "image": "dns"}]}});
    let coredns = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "coredns", "namespace": "kube-system", "labels": {"app.kubernetes.io/managed-by": "Helm"}},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    });
    apply(&bed.plane, &coredns.to_string()).ends_with(0).await?;
    let plans = addons::read(&bed.plane.client(), &serde_json::Value::Null, &[]).await?;
    assert_eq!(
        plans.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["kube-proxy is absent, and stays so", "CoreDNS is left alone: Helm owns it"]
    );
    Ok(())
}
