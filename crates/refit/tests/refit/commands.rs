//! What the command line says when it cannot go on.

use std::fs;

use anyhow::Result;
use refit_sandbox::{Controllers, Fault, User, wait_until};

use crate::assert_has;
use crate::bed::Bed;
use crate::program::{IMAGE, Program, apply, kubectl};

#[tokio::test]
async fn each_mistake_gets_one_clear_message_and_changes_nothing() -> Result<()> {
    let mut bed = Bed::start(Controllers::None, &["cp", "w1"], 1).await?;
    let (old, new) = (bed.plane.old_version(), bed.plane.new_version());
    for (arguments, code, expected) in [
        (format!("plan --to {new} --context elsewhere"), 1, "has no context \"elsewhere\"; it has"),
        (format!("plan --to v1.{}.0", old.minor()), 1, "cannot be downgraded"),
        (format!("plan --to {new} -l no=such"), 1, "no node matches the selector"),
        (format!("upgrade --to {new} --yes"), 1, "carries no agent; pass --agent-file"),
        (format!("upgrade --to {new} {IMAGE}"), 1, "not confirmed, so nothing was changed"),
        (format!("upgrade --to {new} --machine-deployment md"), 1, "does not run Cluster API"),
        ("pause".into(), 1, "no upgrade is under way"),
        ("run".into(), 1, "needs --agent-image"),
        (format!("run {IMAGE} --webhook-cert-dir /absent"), 1, "cannot read /absent/tls.crt"),
        ("plan --to 1.34".into(), 1, "give all three numbers"),
        ("plan --to newest".into(), 2, "is not a Kubernetes version"),
        (format!("plan --to {new} --source https://me:hunter2@mirror.test"), 2, "invalid --source"),
    ] {
        let said = bed.promises.verify_at_rest(bed.refit(&arguments).ends_with(code)).await??;
        assert_has(&said, expected);
        assert!(said.matches("error:").count() == 1 && !said.contains("hunter2"), "{said}");
    }

    let (refit, admin) = (env!("CARGO_BIN_EXE_refit").as_ref(), bed.plane.kubeconfig(User::Admin));
    let bare = &new.to_string()[1..];
    for spelling in [bare, &format!("V{bare} ")] {
        let plan =
            Program::start(refit, &admin, ["plan", "-o", "json", "--to", spelling]).ends_with(0).await?;
        assert_eq!(serde_json::from_str::<serde_json::Value>(&plan)?["version"], new.to_string());
    }

    let plan = format!("plan --to {new}");
    let nobody = bed.plane.kubeconfig(User::Nobody);
    assert_has(
        &Program::refit(&nobody, &plan).ends_with(1).await?,
        "you may not read the nodes and their pods",
    );
    let garbled = bed.plane.folder().join("garbled.conf");
    fs::write(&garbled, "users: [hunter2")?;
    assert_eq!(
        Program::refit(&garbled, &plan).ends_with(1).await?,
        format!(
            "error: the kubeconfig {} is not valid; `kubectl config view` shows where\n",
            garbled.display()
        )
    );

    // A newer Refit's definitions stay.
    bed.plane.install_refit().await?;
    kubectl(&bed.plane, "annotate --overwrite crd nodeupdates.refit.dev refit.dev/schema-revision=999")
        .ends_with(0)
        .await?;
    bed.simulate("cp", &[Fault::BadDigest]).await?;
    bed.simulate("w1", &[Fault::Silent]).await?;
    let halted = bed.upgrade("");
    halted.until_it_says("does not match its SHA-256").await?;
    bed.simulate("w1", &[]).await?;
    assert_has(&halted.ends_with(1).await?, "Halted: 0 of 2 nodes");
    assert!(
        !bed.plane
            .request_log(User::Refit)
            .writes()?
            .iter()
            .any(|it| it.resource == "customresourcedefinitions")
    );
    bed.promises.verify().await?;

    bed.plane.stop_api_server();
    assert_has(
        &bed.refit(&plan).ends_with(1).await?,
        "check that it is running and that this is the right --context",
    );
    Ok(())
}

#[tokio::test]
async fn resume_and_rollback_check_what_upgrade_does_and_an_abort_only_warns() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.simulate("w1", &[Fault::BadKubelet]).await?;
    bed.upgrade("").ends_with(1).await?;
    bed.upgrade("-n other --no-wait").ends_with(0).await?;
    let kinds = "clusterupgrades.refit.dev,nodeupdates.refit.dev,leases,customresourcedefinitions";
    for command in [
        &format!("create clusterrole steer --verb=get,list,patch --resource={kinds}"),
        "create clusterrolebinding steer --clusterrole=steer --user=nobody",
    ] {
        kubectl(&bed.plane, command).ends_with(0).await?;
    }
    let nobody = |arguments: &str| Program::refit(&bed.plane.kubeconfig(User::Nobody), arguments);
    wait_until("the role holds", async || nobody("status -o json").ends_with(0).await).await?;

    for command in ["resume", "rollback"] {
        let second = bed.refit(&format!("{command} -n other {IMAGE}")).ends_with(1);
        assert_has(&bed.promises.verify_at_rest(second).await??, "under way in the namespace refit-system");
        let said = nobody(&format!("{command} {IMAGE}")).ends_with(1).await?;
        assert_has(&said, "error: you may not create");
        assert_has(&said, "create pods/eviction");
    }

    let abort = nobody("abort");
    abort.until_it_says("warning: the abort may not finish: you may not create").await?;
    abort.until_it_says("Check the network, your login and your rights").await?;
    assert_has(&abort.said(), "is forbidden");
    Ok(())
}

#[tokio::test]
async fn a_rollback_does_not_guess_among_upgrades_that_have_ended() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    bed.plane.install_refit().await?;
    let old = "{apiVersion: refit.dev/v1alpha1, kind: ClusterUpgrade, metadata: {name: old, namespace: refit-system}, spec: {version: v1.99.0}}";
    apply(&bed.plane, &format!("---\n{old}")).ends_with(0).await?;
    bed.simulate("w2", &[Fault::BadKubeletOnce]).await?;
    bed.upgrade("").ends_with(1).await?;
    // The one that is under way needs no name. The command stops for want of an image.
    assert_has(&bed.refit("rollback").ends_with(1).await?, "Roll back 1 worker");

    bed.upgrade("").ends_with(0).await?;
    let said = bed.promises.verify_at_rest(bed.refit("rollback --no-wait").ends_with(1)).await??;
    assert_has(&said, "say which upgrade you mean: cluster and old");
    Ok(())
}
