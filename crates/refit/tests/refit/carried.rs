//! Commands with no image, which bring the agent through the API server.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{Controllers, Fault};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::kubectl;

const AMD64: u8 = 62;
const ARM64: u8 = 183;

/// The flag for a file that looks like a static program. Simulated nodes never run it.
fn agent(bed: &Bed, machine: u8) -> String {
    let mut bytes = b"\x7fELF\x02\x01".to_vec();
    bytes.resize(64, 0);
    bytes[18] = machine;
    let path = bed.plane.folder().join(format!("agent-{machine}"));
    std::fs::write(&path, bytes).unwrap();
    format!("--agent-file={}", path.display())
}

async fn parts(bed: &Bed) -> Result<String> {
    kubectl(&bed.plane, "get configmaps --all-namespaces -l refit.dev/agent-part -o name").ends_with(0).await
}

#[tokio::test]
async fn an_upgrade_needs_no_image_and_its_parts_stay_only_for_a_pod_that_needs_them() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    let (agent, new) = (agent(&bed, AMD64), bed.plane.new_version());
    let standing = bed.refit(&format!("plan {agent} -o json")).data(0).await?;
    assert_eq!(
        (&standing["latest"], &standing["next"][0]["command"]),
        (&json!(new), &json!(format!("refit upgrade --to {new}")))
    );
    assert_eq!(parts(&bed).await?, "");

    bed.simulate("w1", &[Fault::HoldApply]).await?;
    let command = format!("upgrade --to latest {agent} --yes");
    let first = bed.refit(&command);
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;
    let pod = refit_sandbox::wait_until("the pod exists", async || {
        let pods = kubectl(&bed.plane, "get pods -n refit-system -l refit.dev/step=apply -o json")
            .ends_with(0)
            .await
            .ok()?;
        serde_json::from_str::<Value>(&pods).ok()?.pointer("/items/0/spec").cloned()
    });
    let pod = pod.await?;
    assert_has(pod["containers"][0]["image"].as_str().unwrap(), "registry.k8s.io/pause:");
    first.signal(Signal::INT);
    first.ends_with(1).await?;
    let left = parts(&bed).await?;
    assert_has(&pod["volumes"].to_string(), left.trim().strip_prefix("configmap/").unwrap());

    bed.simulate("w1", &[]).await?;
    bed.refit(&command).ends_with(0).await?;
    assert_eq!((bed.old_nodes().await?, parts(&bed).await?), (vec![], left));
    assert_eq!(bed.refit(&format!("uninstall --yes {agent} -o json")).data(0).await?["uninstalled"], true);
    assert_eq!(parts(&bed).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_node_of_another_architecture_is_named_until_it_has_an_agent() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    let (other, new) = (agent(&bed, ARM64), bed.plane.new_version());
    for command in ["plan", "upgrade --yes"] {
        let said = bed.refit(&format!("{command} --to {new} {other}")).ends_with(1).await?;
        assert_has(&said, "w1: this refit carries an agent for arm64, and none for amd64; pass --agent-file");
    }
    assert_has(&bed.refit(&format!("doctor {other}")).ends_with(1).await?, "no agent suits w1");
    assert_has(
        &bed.refit(&format!("plan --to {new} --agent-file=/dev/null")).ends_with(1).await?,
        "not a 64-bit Linux program",
    );
    bed.refit(&format!("upgrade --yes --to {new} {other} {}", agent(&bed, AMD64))).ends_with(0).await?;
    bed.promises.verify().await
}
