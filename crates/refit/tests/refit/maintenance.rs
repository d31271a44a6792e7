//! Runs with no new version: the command, the list of what is due, and standing orders.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use refit_api::NodePhase;
use refit_sandbox::{ClusterApi, Controllers, Fault, SIMULATE, User, wait_until};
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::fleet::Fleet;
use crate::program::{IMAGE, Program, apply, kubectl};

async fn needy_nodes(bed: &Bed) -> Result<Vec<String>> {
    let nodes = Api::<Node>::all(bed.plane.client()).list(&ListParams::default()).await?;
    Ok(nodes
        .iter()
        .filter(|node| node.annotations().contains_key(SIMULATE))
        .map(ResourceExt::name_any)
        .collect())
}

async fn until_nothing_is_needed(bed: &Bed) -> Result<()> {
    wait_until("no host needs anything", async || {
        let needy = needy_nodes(bed).await?;
        ensure!(needy.is_empty(), "{needy:?} do");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_plan_lists_what_is_due_and_its_command_does_it() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["cp", "w1", "w2", "w3"], 1).await?;
    bed.simulate("cp", &[Fault::CertificatesExpire]).await?;
    bed.simulate("w1", &[Fault::SecurityUpdates]).await?;
    bed.simulate("w2", &[Fault::ConfigDrift]).await?;
    let said = bed.refit(&format!("plan --check-hosts {IMAGE}")).ends_with(0).await?;
    for part in ["3 security updates", "9 days left", "maxPods: 110 → 250 (w2)"] {
        assert_has(&said, part);
    }
    let standing = bed.refit(&format!("plan --check-hosts {IMAGE} -o json")).data(0).await?;
    assert_eq!(standing["hosts"]["due"]["w3"], json!({}));
    let advice = standing["next"].as_array().unwrap().last().unwrap()["command"].as_str().unwrap();
    let command = format!("{} {IMAGE} --yes", advice.strip_prefix("refit ").unwrap());

    let said = bed.refit(&command).ends_with(0).await?;
    assert_has(said.split_once("This has changed").unwrap().1, "openssl 3.0.17-1 (w1)");
    assert_eq!(needy_nodes(&bed).await?, [""; 0]);
    assert_eq!(bed.old_nodes().await?.len(), 4);
    assert_has(&bed.refit(&command).ends_with(0).await?, "Nothing is due");
    assert_has(&bed.refit("history").ends_with(0).await?, "os-updates=security");
    bed.promises.verify().await
}

#[tokio::test]
async fn a_flag_with_no_effect_names_the_command_that_has_one() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    let boot =
        async || kubectl(&bed.plane, "get node w1 -o jsonpath={.status.nodeInfo.bootID}").ends_with(0).await;
    bed.upgrade("--reboot").ends_with(0).await?;
    let first = boot().await?;
    assert_has(&bed.upgrade("--reboot").ends_with(0).await?, "`refit maintain --reboot`");
    assert_eq!(boot().await?, first);
    assert_has(&bed.refit("maintain").ends_with(1).await?, "give a goal");

    bed.refit(&format!("maintain --reboot {IMAGE} --yes")).ends_with(0).await?;
    assert_ne!(boot().await?, first);
    bed.promises.verify().await
}

#[tokio::test]
async fn maintenance_does_not_take_the_place_of_an_unfinished_upgrade() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.simulate("w1", &[Fault::BadKubeletOnce]).await?;
    bed.upgrade("").ends_with(1).await?;
    let maintain = bed.refit(&format!("maintain --reboot {IMAGE} --yes"));
    assert_has(&maintain.ends_with(1).await?, "is unfinished, and this would take its place");
    bed.refit(&format!("resume {IMAGE}")).ends_with(0).await?;

    bed.simulate("w1", &[Fault::ConfigDrift, Fault::BadKubelet]).await?;
    bed.refit(&format!("maintain --sync-config {IMAGE} --yes")).ends_with(1).await?;
    bed.simulate("w1", &[Fault::ConfigDrift]).await?;
    assert_has(&bed.refit(&format!("resume {IMAGE}")).ends_with(0).await?, "maxPods");
    bed.promises.verify().await
}

#[tokio::test]
async fn an_operator_repeats_a_standing_order() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    apply(&bed.plane, &bed.refit("crds").ends_with(0).await?).ends_with(0).await?;
    kubectl(&bed.plane, "wait --for=condition=Established crd --all").ends_with(0).await?;
    let order = json!({
        "apiVersion": "refit.dev/v1alpha1",
        "kind": "ClusterUpgrade",
        "metadata": {"namespace": "refit-system", "name": "upkeep"},
        "spec": {"every": "2s", "maintenance": {"reboot": "if-required"}},
    });
    apply(&bed.plane, &order.to_string()).ends_with(0).await?;
    let _operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "");
    for node in ["w2", "w1"] {
        bed.simulate(node, &[Fault::RebootRequired]).await?;
        until_nothing_is_needed(&bed).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_orders_maintenance_for_machines() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &["w1", "w2"]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &["w1", "w2"]).await?;
    fleet.workload.simulate("w2", &[Fault::SecurityUpdates]).await?;
    let policy = json!({
        "apiVersion": "refit.dev/v1alpha1",
        "kind": "UpgradePolicy",
        "metadata": {"namespace": crate::fleet::NAMESPACE, "name": "upkeep"},
        "spec": {"every": "24h", "maintenance": {"osUpdates": "security", "reboot": "if-required"}},
    });
    apply(&fleet.management, &policy.to_string()).ends_with(0).await?;
    let _operator = fleet.operator("");
    let message = async |node| {
        anyhow::Ok(until_phase(&fleet.management, node, NodePhase::Succeeded).await?.message().to_owned())
    };
    assert_eq!(
        [message("w1").await?, message("w2").await?],
        ["nothing is due", "Ready after 3 security updates, a reboot"]
    );
    until_nothing_is_needed(&fleet.workload).await
}
