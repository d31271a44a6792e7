//! Canaries, gates, hooks, windows and rollback.

use anyhow::Result;
use refit_api::NodePhase;
use refit_sandbox::{Controllers, Prometheus, User, Workload, install_roles};
use serde_json::json;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::{IMAGE, Program, apply, kubectl};

async fn with_operator(nodes: &[&str], budget: u32, flags: &str) -> Result<(Bed, Program)> {
    let bed = Bed::bare(Controllers::Workloads, nodes, budget).await?;
    bed.plane.install_refit().await?;
    install_roles(&bed.plane.client(), "refit-system").await?;
    let operator =
        Program::operator(&bed.plane.kubeconfig(User::Refit), &format!("--controllers upgrade {flags}"));
    operator.until_it_serves("/metrics", "refit_leader{lease=\"refit\"} 1").await?;
    Ok((bed, operator))
}

/// Its pods end at once, as `simulate` says.
async fn add_hook(bed: &Bed, name: &str, simulate: &str) -> Result<()> {
    let container = json!({"name": "hook", "image": "registry.test/hook:1"});
    let template = json!({"metadata": {"annotations": {"refit.dev/simulate": simulate}},
                          "spec": {"restartPolicy": "Never", "containers": [container]}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"namespace": "refit-system", "name": name},
        "spec": {"suspend": true, "schedule": "@yearly", "jobTemplate": {"spec": {"backoffLimit": 0, "template": template}}}});
    apply(&bed.plane, &cron_job.to_string()).ends_with(0).await.map(drop)
}

#[tokio::test]
async fn a_real_prometheus_passes_one_canary_fails_another_and_passes_none_once_it_is_gone() -> Result<()> {
    if Prometheus::is_missing() {
        return Ok(());
    }
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 1).await?;
    let prometheus = Prometheus::start(&[]).await?;
    let gated = |query: &str, flags: &str| {
        bed.upgrade(&format!(
            "--prometheus-url {} --gate-timeout 1s --gate-query {query} {flags}",
            prometheus.url()
        ))
    };
    assert_has(&bed.upgrade("--gate-query up").ends_with(1).await?, "name a server with --prometheus-url");

    let only_w1 = r#"absent(none{node="$node"})+on(node)absent(none{node="w1"})"#;
    let said = gated(only_w1, "--canary 2 --soak 1s").ends_with(1).await?;
    assert_has(&said, r#"w2: a gate failed for 1s: the query `absent(none{node="w2"})"#);
    assert_has(&said, &format!("returns nothing; Ready at {} again", bed.plane.old_version()));
    until_phase(&bed.plane, "w2", NodePhase::Restored).await?;
    assert_has(
        &gated("vector(", "--selector kubernetes.io/hostname=w2").ends_with(1).await?,
        "is refused: invalid parameter",
    );

    let said = gated("vector(1)", "--reset --soak 1s --promotion manual").ends_with(0).await?;
    assert_has(&said, "passed; run `refit resume` to continue");
    assert_eq!(bed.old_nodes().await?, ["w3"]);

    let url = prometheus.url().replace("//", "//user:secret@");
    drop(prometheus);
    let said = bed.refit(&format!("resume {IMAGE} --prometheus-url {url}")).ends_with(1).await?;
    assert_has(&said, "nothing was changed: the query `vector(1)` cannot be read: Connection refused");
    assert!(!said.contains("secret"));
    assert_eq!(bed.old_nodes().await?, ["w3"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn an_abort_at_the_canarys_pause_releases_the_staged_nodes() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    assert_has(&bed.upgrade("--soak 1s --promotion manual").ends_with(0).await?, "Paused:");
    assert_has(&bed.refit("abort").ends_with(0).await?, "Aborted: 1 of 2 nodes");
    let phases =
        kubectl(&bed.plane, "get nodeupdates -A -o jsonpath={.items[*].status.phase}").ends_with(0).await?;
    assert!(!phases.contains("Stag"), "{phases}");
    bed.promises.verify().await
}

#[tokio::test]
async fn hooks_run_as_jobs_around_a_reboot_and_one_that_fails_restores_the_worker() -> Result<()> {
    let (bed, _operator) = with_operator(&["w1", "w2"], 1, "").await?;
    let flags = "--before-drain good --before-uncordon check --hooks-on-node --reboot";
    add_hook(&bed, "good", "succeed").await?;
    let plan = bed.refit(&format!("plan --to {} {flags}", bed.plane.new_version())).ends_with(1).await?;
    assert_has(&plan, "the hook's CronJob refit-system/check does not exist");

    add_hook(&bed, "check", "fail").await?;
    assert_has(
        &bed.upgrade(flags).ends_with(1).await?,
        "w1: the before-uncordon hook failed (Job has reached",
    );
    assert_eq!(bed.old_nodes().await?, ["w1", "w2"]);

    add_hook(&bed, "check", "succeed").await?;
    bed.refit("resume").ends_with(0).await?;
    let update = until_phase(&bed.plane, "w2", NodePhase::Succeeded).await?;
    let phases: Vec<_> =
        update.status.iter().flat_map(|it| &it.history).map(|it| format!("{:?}", it.phase)).collect();
    assert_eq!(
        phases.join(" "),
        "Staging Staged BeforeDrain Draining Applying Rebooting Verifying BeforeUncordon Gating Succeeded"
    );
    let told =
        "-n refit-system get jobs -o jsonpath={.items[*].spec.template.spec.containers[0].env[*].value}";
    assert_has(
        &kubectl(&bed.plane, told).ends_with(0).await?,
        &format!("before-uncordon w2 {} {}", bed.plane.old_version(), bed.plane.new_version()),
    );
    bed.promises.verify().await
}

#[tokio::test]
async fn a_workload_that_does_not_recover_restores_the_worker() -> Result<()> {
    let (bed, _operator) = with_operator(&["w1", "w2"], 1, "").await?;
    Workload::new("web", 2).create(&bed.plane.client()).await?;
    // Its running pods stay, and no new one is admitted.
    kubectl(&bed.plane, "label namespace default pod-security.kubernetes.io/enforce=restricted")
        .ends_with(0)
        .await?;
    let said = bed.upgrade("--gate-timeout 3s").ends_with(1).await?;
    assert_has(&said, "has not replaced its evicted pods; Ready at");
    assert_eq!(bed.old_nodes().await?, ["w1", "w2"]);
    bed.promises.verify().await
}

#[tokio::test]
async fn applying_the_manifest_again_undoes_no_pause_abort_or_rollback() -> Result<()> {
    let (bed, _operator) = with_operator(&["cp", "w1", "w2", "w3"], 2, "").await?;
    Workload::new("web", 4).create(&bed.plane.client()).await?;
    let manifest = |windows| {
        let spec =
            json!({"version": bed.plane.new_version(), "maxUnavailable": 2, "maintenanceWindows": windows});
        json!({"apiVersion": "refit.dev/v1alpha1", "kind": "ClusterUpgrade", "spec": spec,
               "metadata": {"namespace": "refit-system", "name": "git"}})
        .to_string()
    };
    let day =
        jiff::Timestamp::now().checked_add(jiff::SignedDuration::from_hours(72))?.strftime("%a").to_string();
    let (closed, open) =
        (manifest(json!([{"days": [day], "start": "01:00", "end": "02:00"}])), manifest(json!([])));
    let heal = async |manifest: &str, phase: &str| {
        apply(&bed.plane, manifest).ends_with(0).await?;
        let wait = format!(
            "-n refit-system wait --timeout=90s --for=jsonpath={{.status.phase}}={phase} clusterupgrade/git"
        );
        kubectl(&bed.plane, &wait).ends_with(0).await?;
        bed.refit("status").ends_with(0).await
    };
    until_waiting(&bed, &closed).await?;

    bed.refit("pause").ends_with(0).await?;
    heal(&open, "Paused").await?;
    bed.refit("abort").ends_with(0).await?;
    heal(&open, "Aborted").await?;
    assert_eq!(bed.old_nodes().await?.len(), 4);
    bed.refit("resume").ends_with(0).await?;

    heal(&closed, "Succeeded").await?;
    let said = bed.refit("rollback --now --yes").ends_with(0).await?;
    assert_has(&said, &format!("Roll back 3 workers to {}: w1, w2 and w3.", bed.plane.old_version()));
    assert_has(&said, "Not cp, since a control plane is never rolled back");
    bed.promises.verify().await?;
    assert_has(
        &bed.promises.verify_at_rest(heal(&closed, "RolledBack")).await??,
        "3 of 3 workers rolled back",
    );
    assert_eq!(bed.old_nodes().await?, ["w1", "w2", "w3"]);
    Ok(())
}

async fn until_waiting(bed: &Bed, manifest: &str) -> Result<()> {
    apply(&bed.plane, manifest).ends_with(0).await?;
    refit_sandbox::wait_until("the status names the window", async || {
        let said = bed.refit("status").ends_with(0).await?;
        anyhow::ensure!(said.contains("waiting for the maintenance window at"), "{said}");
        Ok(())
    })
    .await
}
