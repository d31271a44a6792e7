//! `refit run`.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{Controllers, Fault, User, wait_until};
use rustix::process::Signal;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::{Program, apply, kubectl};

const LEADING: &str = r#"refit_leader{lease="refit"} 1"#;

async fn request_upgrade(bed: &Bed) -> Result<String> {
    bed.refit(&format!("upgrade --to {} --yes --no-wait", bed.plane.new_version())).ends_with(0).await
}

#[tokio::test]
async fn an_operator_waits_for_its_crds_reports_on_itself_and_is_silent_at_rest() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    let kubeconfig = bed.plane.kubeconfig(User::Refit);
    let dry = Program::operator(&kubeconfig, "--dry-run");
    dry.until_it_serves("/readyz", "its CRD is not installed").await?;
    assert_has(&dry.get("/healthz").await?, "200 OK");

    request_upgrade(&bed).await?;
    bed.promises.verify_at_rest(dry.until_it_says("would create a NodeUpdate for w2")).await??;
    drop(dry);

    let operator = Program::operator(&kubeconfig, "");
    operator.until_it_serves("/metrics", LEADING).await?;
    assert_has(&bed.refit("resume").ends_with(0).await?, "runs the upgrade; this command only follows it");
    bed.promises.verify().await?;
    assert_has(
        &operator.get("/metrics").await?,
        r#"refit_api_writes_total{kind="Node",verb="patch",result="success"} 4"#,
    );
    operator.signal(Signal::TERM);
    assert_has(&operator.ends_with(0).await?, r#""message":"cordon w1""#);
    let holder = kubectl(&bed.plane, "-n refit-system get lease refit -o jsonpath={.spec.holderIdentity}");
    assert_eq!(holder.ends_with(0).await?, "");

    let restart = async {
        let operator = Program::operator(&kubeconfig, "");
        operator.until_it_serves("/readyz", "200 OK").await?;
        operator.until_it_serves("/metrics", LEADING).await?;
        for controller in ["node-update", "cluster-upgrade"] {
            operator
                .until_it_serves("/metrics", &format!(r#"controller="{controller}",result="success""#))
                .await?;
        }
        wait_until("its queues are empty", async || operator.ensure_idle().await).await?;
        operator.signal(Signal::TERM);
        operator.ends_with(0).await
    };
    bed.promises.verify_at_rest(restart).await?.map(drop)
}

#[tokio::test]
async fn a_leader_that_is_cut_off_gives_way_and_takes_over_again() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 1).await?;
    for node in ["w1", "w2"] {
        bed.simulate(node, &[Fault::HoldApply]).await?;
    }
    request_upgrade(&bed).await?;
    let proxy = bed.plane.proxy(User::Refit).await?;
    let first = Program::operator(proxy.kubeconfig(), "");
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    let second = Program::operator(&bed.plane.kubeconfig(User::Refit), "");

    proxy.cut();
    bed.simulate("w1", &[]).await?;
    second.until_it_serves("/metrics", LEADING).await?;
    assert!(!first.get("/metrics").await?.contains(LEADING), "two replicas lead");
    until_phase(&bed.plane, "w2", NodePhase::Applying).await?;

    proxy.heal();
    // As when its own drain evicts it.
    second.signal(Signal::TERM);
    second.ends_with(0).await?;
    bed.simulate("w2", &[]).await?;
    until_phase(&bed.plane, "w3", NodePhase::Succeeded).await?;
    bed.promises.verify().await
}

#[tokio::test]
async fn a_command_with_an_image_takes_over_from_an_operator_that_dies() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    request_upgrade(&bed).await?;
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "");
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    let command = bed.upgrade("");
    command.until_it_says("this command only follows it").await?;
    drop(operator);
    bed.simulate("w1", &[]).await?;
    assert_has(&command.ends_with(0).await?, "this command takes over");
    bed.promises.verify().await
}

#[tokio::test]
async fn a_command_takes_over_only_what_it_can_finish_and_then_says_that_ctrl_c_stops_it() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    request_upgrade(&bed).await?;
    // No gate is reached, so nothing asks this server.
    let (gated, server) = ("--gate-query up", "--prometheus-url http://127.0.0.1:1");
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), server);
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    let (unable, able) = (bed.upgrade(gated), bed.upgrade(&format!("{gated} {server}")));
    for command in [&unable, &able] {
        command.until_it_says("this command only follows it").await?;
    }
    // Or it might take the Lease before the other has seen it vacant.
    able.signal(Signal::STOP);
    operator.signal(Signal::TERM);
    unable.until_it_says("to take over: run this again with --prometheus-url").await?;
    able.signal(Signal::CONT);
    able.until_it_says("this command takes over").await?;
    able.signal(Signal::INT);
    assert_has(&able.ends_with(1).await?, "Run the same command to go on");
    Ok(())
}

#[tokio::test]
async fn an_unreadable_object_stalls_no_other_and_each_events_text_is_kept() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    request_upgrade(&bed).await?;
    let loosen = r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/version/x-kubernetes-validations"}]"#;
    kubectl(&bed.plane, &format!("patch crd clusterupgrades.refit.dev --type=json -p {loosen}"))
        .ends_with(0)
        .await?;
    let odd = "{apiVersion: refit.dev/v1alpha1, kind: ClusterUpgrade, metadata: {name: odd, namespace: refit-system}, spec: {version: next}}";
    wait_until("the looser schema holds", async || {
        apply(&bed.plane, &format!("---\n{odd}")).ends_with(0).await
    })
    .await?;

    bed.simulate("w1", &[Fault::BadDigest]).await?;
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "");
    until_phase(&bed.plane, "w1", NodePhase::Failed).await?;
    operator.until_it_says("record Halted").await?;
    bed.simulate("w1", &[Fault::BadKubelet]).await?;
    assert_has(&bed.refit("resume").ends_with(1).await?, "ClusterUpgrade refit-system/odd cannot be read");
    wait_until("both halts are events", async || {
        let events =
            kubectl(&bed.plane, "-n refit-system events --for clusterupgrade/cluster").ends_with(0).await;
        events.is_ok_and(|events| {
            events.contains("does not match its SHA-256") && events.contains("went back to")
        })
    })
    .await?;
    bed.promises.verify().await
}
