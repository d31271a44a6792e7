//! `refit status --watch` and `--timeline`.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{Controllers, Fault, User};
use rustix::process::Signal;
use serde_json::Value;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::Program;

#[tokio::test]
async fn a_watch_follows_an_upgrade_from_before_its_crds_and_a_timeline_draws_it() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    assert_has(&bed.refit("status --timeline").ends_with(0).await?, "nothing to draw");
    assert_has(&bed.refit("status --watch -o json").ends_with(2).await?, "--watch has no --output");
    let watch = bed.refit("status --watch");
    watch.until_it_says("No upgrade is under way").await?;

    bed.simulate("w2", &[Fault::HoldApply]).await?;
    let upgrade = bed.upgrade("");
    until_phase(&bed.plane, "w2", NodePhase::Applying).await?;
    watch.until_it_says("w2  Applying  replacing the kubelet").await?;
    assert_has(&bed.refit("status --timeline").ends_with(0).await?, "now Applying");
    bed.simulate("w2", &[]).await?;
    upgrade.ends_with(0).await?;
    watch.until_it_says("2/2  Succeeded").await?;
    watch.signal(Signal::INT);
    assert!(!watch.ends_with(0).await?.contains('\x1b'), "a log got escape codes");

    let data: Value =
        serde_json::from_str(&bed.refit("status cluster --timeline -o json").ends_with(0).await?)?;
    let second = &data["timelines"][0]["nodes"][1];
    assert_eq!((&second["node"], &second["phase"]), (&"w2".into(), &"Succeeded".into()));
    assert!(second["steps"].as_array().unwrap().iter().any(|step| step["phase"] == "Applying"), "{data}");
    Ok(())
}

#[tokio::test]
async fn a_leader_that_runs_no_upgrades_is_not_taken_for_one_that_does() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.upgrade("--no-wait").ends_with(0).await?;
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "--controllers cluster-api");
    operator.until_it_serves("/metrics", r#"refit_leader{lease="refit"} 1"#).await?;
    assert_has(&bed.refit("status").ends_with(0).await?, "add upgrade to its --controllers");
    bed.refit("status --watch").until_it_says("no Refit holds a Lease for this").await
}
