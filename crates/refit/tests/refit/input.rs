//! Kubeconfigs, settings that would protect nothing, and `-o json`.

use std::fs;
use std::process::Command;

use anyhow::Result;
use refit_sandbox::{Controllers, User, wait_until};
use serde_json::Value;

use crate::assert_has;
use crate::bed::Bed;
use crate::program::{IMAGE, Program, apply, kubectl};

#[tokio::test]
async fn every_command_prints_one_document_however_it_ends() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    let new = bed.plane.new_version();
    for (arguments, code, key) in [
        ("plan".into(), 0, "components"),
        ("plan --canary 1".into(), 1, "error"),
        ("plan --to v1.1.0".into(), 1, "blockers"),
        ("upgrade".into(), 2, "error"),
        ("upgrade --to v1.1.0".into(), 1, "error"),
        ("status --watch".into(), 2, "error"),
        ("status --context none".into(), 1, "error"),
        ("pause".into(), 1, "error"),
        ("completions bash".into(), 0, "script"),
        (format!("upgrade --to {new} --yes {IMAGE}"), 0, "status"),
        ("status".into(), 0, "controlPlane"),
        ("history".into(), 0, "runs"),
        (format!("uninstall --yes {IMAGE}"), 0, "uninstalled"),
    ] {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_refit"));
        command
            .args(arguments.split(' '))
            .arg("-ojson")
            .env_clear()
            .env("KUBECONFIG", bed.plane.kubeconfig(User::Refit));
        let output = command.output().await?;
        let document: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        assert!(output.status.code() == Some(code) && !document[key].is_null(), "{arguments}: {output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_setting_that_would_protect_nothing_is_named_before_any_node_changes() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    let plan = |flags: &str| bed.refit(&format!("plan --to {} {flags}", bed.plane.new_version()));
    let said = plan("--group-budget Kubernetes.io/hostname=1").ends_with(2).await?;
    assert_has(&said, "give a label's key");
    let said = plan("--group-budget kubernetes.io/Hostname=1").ends_with(0).await?;
    assert_has(&said, "limits nothing; did you mean kubernetes.io/hostname?");
    assert_has(&plan(&["--gate-query=up"; 9].join(" ")).ends_with(1).await?, "spec.gates.queries 9 entries");
    assert_has(&plan("--gate-query=up").ends_with(1).await?, "name a server with --prometheus-url");
    assert_has(&plan("--notify-url=hunter2").ends_with(1).await?, "cannot use --notify-url: give an");
    let nowhere = "--prometheus-url=http://127.0.0.1:1";
    assert_has(
        &plan(&format!("--gate-query=up {nowhere}")).ends_with(1).await?,
        "the query `up` cannot be read",
    );

    bed.upgrade("--gate-query=up --group-budget=rack=1 --no-wait").ends_with(0).await?;
    let _operator =
        Program::operator(&bed.plane.kubeconfig(User::Refit), &format!("--controllers upgrade {nowhere}"));
    let status = wait_until("the operator is blocked", async || {
        bed.refit("status").ends_with(0).await.ok().filter(|said| said.contains("Blocked"))
    });
    let status = status.await?;
    assert_has(&status, "the query `up` cannot be read");
    assert_has(&status, "no selected worker has the label rack");
    assert_eq!(bed.old_nodes().await?, ["w1"]);
    Ok(())
}

#[tokio::test]
async fn a_label_with_no_value_is_refused_in_a_new_manifest_and_in_an_edit() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.plane.install_refit().await?;
    let manifest = |spec: &str| {
        format!(
            "apiVersion: refit.dev/v1alpha1\nkind: ClusterUpgrade\nmetadata: {{name: git, namespace: refit-system}}\nspec:\n  version: v1.34.3\n  {spec}"
        )
    };
    let file = bed.plane.folder().join("manifest.yaml");
    let apply_from_client = |labels: &str| {
        fs::write(&file, manifest(&format!("nodeSelector: {labels}"))).unwrap();
        kubectl(&bed.plane, &format!("apply -f {}", file.display()))
    };
    // kubectl drops the label on its way, so only the operator can tell.
    apply_from_client("{matchLabels: {pool: null}}").ends_with(0).await?;
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), "--controllers upgrade");
    operator.until_it_says("the label pool under spec.nodeSelector.matchLabels has no value").await?;
    drop(operator);
    assert_eq!(bed.old_nodes().await?, ["w1"]);
    kubectl(&bed.plane, "delete clusterupgrade git -n refit-system").ends_with(0).await?;

    assert_has(
        &apply(&bed.plane, &manifest("drain: {skipPods: {matchLabels: {app: null}}}")).ends_with(1).await?,
        "has no value",
    );
    apply_from_client("{matchLabels: {pool: a}}").ends_with(0).await?;
    assert_has(&apply_from_client("{matchLabels: {pool: null}}").ends_with(1).await?, "has no value");
    apply_from_client("{}").ends_with(0).await?;
    Ok(())
}

#[tokio::test]
async fn status_gives_up_on_a_silent_api_server_and_a_version_1_certificate_gets_its_fix() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let kubeconfig = |user: &str| {
        let cluster =
            format!("{{server: 'https://{}', insecure-skip-tls-verify: true}}", silent.local_addr().unwrap());
        let path = folder.path().join("config");
        let text = format!(
            "current-context: a\nclusters: [{{name: a, cluster: {cluster}}}]\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\nusers: [{{name: a, user: {user}}}]"
        );
        fs::write(&path, text).unwrap();
        path
    };
    assert_has(
        &Program::refit(&kubeconfig("{}"), "status").ends_with(1).await?,
        "does not answer: nothing came within 4 s",
    );

    let key =
        "req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=alex -keyout key -out request";
    for step in [key, "x509 -req -in request -signkey key -out certificate"] {
        let _ = Command::new("openssl").args(step.split(' ')).current_dir(&folder).output();
    }
    let text =
        Command::new("openssl").args(["x509", "-text", "-in", "certificate"]).current_dir(&folder).output();
    if !text.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("Version: 1")) {
        refit_sandbox::skip("only an openssl before 3.2 writes a version 1 certificate unasked");
        return Ok(());
    }
    let old = kubeconfig("{client-certificate: certificate, client-key: key}");
    assert_has(
        &Program::refit(&old, "status").ends_with(1).await?,
        "is X.509 version 1, and Refit needs version 3; sign it",
    );
    Ok(())
}
