//! What the agent's pod needs once the node is drained.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Service;
use refit_api::{HostState, NodePhase};
use refit_sandbox::{Controllers, SimulatedNode};
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::IMAGE;
use crate::workloads::{Apps, HOST};

const IS_APPLY: &str = "object.metadata.name.startsWith('refit-apply')";

#[tokio::test]
async fn a_webhooks_last_pod_stays_if_it_has_nowhere_to_go_and_moves_if_it_has() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.deploy("policy", 1, &json!({})).await?;
    apps.deploy("web", 1, &json!({})).await?;
    let spec = json!({"selector": {"app": "policy"}, "ports": [{"port": 443}]});
    apps.create::<Service>(json!({"metadata": {"name": "policy"}, "spec": spec})).await?;
    // It selects no object, since no Service can be reached here.
    let webhook = json!({
        "name": "policy.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "objectSelector": {"matchLabels": {"selects": "nothing"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "clientConfig": {"service": {"namespace": "default", "name": "policy"}},
    });
    apps.create_unscoped::<ValidatingWebhookConfiguration>(
        json!({"metadata": {"name": "policy"}, "webhooks": [webhook]}),
    )
    .await?;

    let said = bed.upgrade("").ends_with(0).await?;
    assert_has(&said, "no other node can run an admission webhook that Refit's writes must pass");
    assert!(matches!(&apps.evicted()?[..], [only] if only.starts_with("web-")));

    SimulatedNode::worker("w2", bed.plane.new_version()).create(&bed.plane.client()).await?;
    bed.refit(&format!("rollback --yes {IMAGE}")).ends_with(0).await?;
    apps.until_serving("policy", 1).await?;
    assert_eq!(apps.serving("policy").await?, ["w2"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_admission_refuses_is_waited_for_and_in_the_end_leaves_its_node_untouched() -> Result<()> {
    let bed = Bed::start(Controllers::Workloads, &["w1"], 1).await?;
    let apps = Apps::of(&bed);
    apps.deploy("web", 1, &json!({})).await?;
    apps.refuse("pods", IS_APPLY, "every container needs a memory limit").await?;

    let said = bed.upgrade("--step-timeout 6s").ends_with(1).await?;
    assert_has(&said, "every container needs a memory limit");
    let update = until_phase(&bed.plane, "w1", NodePhase::Failed).await?;
    assert_eq!((update.host(), update.needs_repair()), (HostState::Untouched, false));
    apps.until_serving("web", 1).await?;

    let again = bed.upgrade("--step-timeout 2m");
    again.until_it_says("every container needs a memory limit").await?;
    apps.allow().await?;
    again.ends_with(0).await?;
    bed.promises.verify().await
}

#[tokio::test]
async fn no_name_of_a_node_is_too_odd_for_its_pods() -> Result<()> {
    let bed = Bed::start(Controllers::None, &[], 4).await?;
    let stem = vec!["r".repeat(62); 4].join(".");
    let names = [
        stem.clone() + "1",
        stem + "2",
        "10.20.30.40".into(),
        "a".repeat(27) + "-b.example.test",
        "x".repeat(62) + ".y",
    ];
    for (number, name) in names.iter().enumerate() {
        let node =
            SimulatedNode::worker(name, bed.plane.old_version()).label(HOST, &format!("Host-{number}"));
        node.create(&bed.plane.client()).await?;
    }
    assert_has(&bed.upgrade("--max-unavailable 4 --reboot").ends_with(0).await?, "5 of 5 nodes");
    bed.promises.verify().await
}
