//! Targets that a node resolves, and workers that skip minor versions.

use anyhow::Result;
use kube::Api;
use refit_api::ClusterUpgrade;
use refit_protocol::Version;
use refit_sandbox::{Controllers, Fault, SimulatedNode, User};
use serde_json::{Value, json};

use crate::assert_has;
use crate::bed::Bed;
use crate::program::{IMAGE, Program, apply, kubectl};

/// Two workers that are three minor versions behind, and the releases between.
async fn far_behind() -> Result<(Bed, [Version; 2])> {
    let bed = Bed::start(Controllers::None, &[], 1).await?;
    let new = bed.plane.new_version();
    let before = |minors| Version::new(new.major(), new.minor() - minors, new.patch());
    for name in ["w1", "w2"] {
        SimulatedNode::worker(name, before(3)).create(&bed.plane.client()).await?;
    }
    Ok((bed, [before(2), before(1)]))
}

async fn stored(bed: &Bed) -> Result<ClusterUpgrade> {
    Ok(Api::namespaced(bed.plane.client(), "refit-system").get("cluster").await?)
}

#[tokio::test]
async fn latest_is_resolved_once_and_each_worker_skips_to_it() -> Result<()> {
    let (bed, via) = far_behind().await?;
    let command = format!("upgrade --to latest {IMAGE} --yes");
    bed.simulate("w2", &[Fault::BadKubeletOnce]).await?;
    assert_has(&bed.refit(&command).ends_with(1).await?, "Asking w1 for the newest release");
    let spec = stored(&bed).await?.spec;
    assert_eq!((spec.version.clone(), spec.via), (Some(bed.plane.new_version().into()), via.into()));

    let said = bed.refit(&command).ends_with(0).await?;
    assert!(!said.contains("Asking"), "{said}");
    bed.promises.verify().await
}

#[tokio::test]
async fn an_operator_resolves_the_way_of_a_manifest() -> Result<()> {
    let (bed, via) = far_behind().await?;
    let spec = refit_api::ClusterUpgradeSpec::to(bed.plane.new_version());
    apply(&bed.plane, &bed.refit("crds").ends_with(0).await?).ends_with(0).await?;
    kubectl(&bed.plane, "wait --for=condition=Established crd --all").ends_with(0).await?;
    let upgrades = Api::namespaced(bed.plane.client(), "refit-system");
    upgrades.create(&kube::api::PostParams::default(), &ClusterUpgrade::new("cluster", spec)).await?;

    let _operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "");
    crate::bed::until_phase(&bed.plane, "w2", refit_api::NodePhase::Succeeded).await?;
    assert_eq!(stored(&bed).await?.run().unwrap().via, via);
    bed.promises.verify().await
}

#[tokio::test]
async fn via_lists_the_files_of_the_whole_route_and_asks_no_node() -> Result<()> {
    let (bed, [first, second]) = far_behind().await?;
    let plan = format!("plan --to {} --via {first},{second} -o json", bed.plane.new_version());
    let plan = bed.promises.verify_at_rest(bed.refit(&plan).ends_with(0)).await??;
    let plan: Value = serde_json::from_str(&plan)?;
    assert_eq!(plan["unresolved"], json!([]));
    for release in [first, second] {
        assert_has(&plan["downloads"]["files"].to_string(), &format!("{release}/bin/linux/amd64/kubeadm"));
    }
    Ok(())
}

#[tokio::test]
async fn a_minor_version_that_the_source_lacks_is_an_error() -> Result<()> {
    let (bed, _) = far_behind().await?;
    let said = bed.refit(&format!("plan --to v1.99 {IMAGE}")).ends_with(1).await?;
    assert_has(&said, "w1 cannot find the newest release of v1.99");
    assert_has(&bed.refit("plan --to newest").ends_with(2).await?, "latest or patch");
    Ok(())
}
