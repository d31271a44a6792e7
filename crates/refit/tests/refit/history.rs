//! `refit history` and `--notify-url`.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::StatusCode;
use axum::{Json, Router};
use refit_sandbox::{Controllers, Fault, User, wait_until};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::assert_has;
use crate::bed::Bed;
use crate::program::{IMAGE, Program, apply, kubectl};

/// The flag for an incoming webhook that answers with `status`, and the texts that it was sent.
async fn chat(status: StatusCode) -> Result<(String, Arc<Mutex<Vec<String>>>)> {
    let (listener, texts) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Vec<String>>>::default());
    let flag = format!("--notify-url=http://{}/hooks/hunter2", listener.local_addr()?);
    let kept = Arc::clone(&texts);
    let take = async move |Json(post): Json<Value>| {
        kept.lock().unwrap().push(post["text"].as_str().unwrap().into());
        status
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
    Ok((flag, texts))
}

#[tokio::test]
async fn a_halted_run_and_its_end_are_posted_and_outlive_later_runs() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2", "w3"], 1).await?;
    assert_has(&bed.refit("history").ends_with(0).await?, "No run is on record");
    let (notify, texts) = chat(StatusCode::OK).await?;
    bed.simulate("w2", &[Fault::BadKubeletOnce]).await?;
    let selector = "kubernetes.io/hostname!=w3";
    bed.upgrade(&format!("{notify} --notify-name=prod --soak=2s -l {selector}")).ends_with(1).await?;
    assert_has(&bed.refit("status").ends_with(0).await?, &format!("Selector: {selector}"));
    assert_eq!(bed.refit("history last -o json").data(0).await?["outcome"], "Halted");
    bed.refit(&format!("resume {IMAGE} {notify}")).ends_with(0).await?;
    let told = texts.lock().unwrap().join("\n");
    let mut rest = &*told;
    for part in [
        "on `prod` has started: 2 nodes",
        "has its canaries in service",
        "has halted",
        "w2",
        "has succeeded: 2 of 2",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not in its place:\n{told}")).1;
    }

    let (refusing, _) = chat(StatusCode::NOT_FOUND).await?;
    let said = bed.upgrade(&refusing).ends_with(0).await?;
    assert_has(&said, "cannot post to --notify-url: it answered 404");
    kubectl(&bed.plane, "delete clusterupgrade cluster -n refit-system").ends_with(0).await?;
    let runs = bed.refit("history -o json").data(0).await?["runs"].take();
    assert!(!format!("{said}{runs}").contains("hunter2"));
    let (first, old, new) = (&runs[1], bed.plane.old_version(), bed.plane.new_version());
    let found = ["requestedBy", "from", "to", "outcome", "selector"].map(|field| &first[field]);
    assert_eq!(json!(found), json!(["refit", old, new, "Succeeded", selector]));
    let shown = bed.refit(&format!("history {}", first["run"].as_str().unwrap())).ends_with(0).await?;
    let rows = shown
        .lines()
        .filter(|line| line.starts_with('w') && line.contains(&new.to_string()) && line.contains("s  "));
    let ends: Vec<_> =
        rows.filter_map(|row| Some((&row[..2], row.split(' ').next_back()?))).take(3).collect();
    assert_eq!(ends, [("w1", "Succeeded"), ("w2", "Restored"), ("w2", "Succeeded")], "{shown}");
    assert_has(&bed.refit("history nothing").ends_with(1).await?, "`refit history` lists them");
    Ok(())
}

#[tokio::test]
async fn an_operator_names_a_manifests_writer_and_a_silent_chat_holds_nothing_up() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1"], 1).await?;
    bed.plane.install_refit().await?;
    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let flags = format!("--controllers upgrade --notify-url=http://{}/hunter2", silent.local_addr()?);
    let operator = Program::operator(&bed.plane.kubeconfig(User::Refit), &flags);
    let manifest = json!({"apiVersion": "refit.dev/v1alpha1", "kind": "ClusterUpgrade",
        "metadata": {"name": "git", "namespace": "refit-system"}, "spec": {"version": bed.plane.new_version()}});
    apply(&bed.plane, &manifest.to_string()).ends_with(0).await?;
    let _unanswered = silent.accept().await?;
    let run = wait_until("the run has succeeded", async || {
        bed.refit("history last -o json").data(0).await.ok().filter(|run| run["outcome"] == "Succeeded")
    });
    assert_eq!(run.await?["requestedBy"], "kubectl (ClusterUpgrade git)");
    assert!(!operator.said().contains("hunter2"));
    Ok(())
}
