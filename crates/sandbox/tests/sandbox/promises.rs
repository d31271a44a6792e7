use kube::api::DeleteParams;
use refit_sandbox::{
    BarePod, ControlPlane, Controllers, KubeletOptions, Kubelets, Promises, SimulatedNode, Terms, User,
    connect, wait_until,
};

use crate::agent::{answer, ask, cordon, pods};

#[tokio::test]
async fn a_good_rollout_passes_and_a_bad_one_is_caught_after_a_restart() {
    let mut plane = ControlPlane::start(Controllers::None).await.unwrap();
    let (admin, refit) = (plane.client(), connect(&plane.kubeconfig(User::Refit)).await.unwrap());
    let _kubelets = Kubelets::start(admin.clone(), KubeletOptions::default());
    for node in ["w1", "w2", "w3"] {
        SimulatedNode::worker(node, plane.old_version()).create(&admin).await.unwrap();
    }
    BarePod::new("app", "w3").create(&admin).await.unwrap();
    let promises = Promises::watch(&plane, Terms::budget(1)).await.unwrap();

    for node in ["w1", "w2"] {
        cordon(&refit, node, true, Some("update")).await;
        ask(&plane, node, node, "update", "apply").await;
        answer(&admin, node).await;
        pods(&refit).delete(node, &DeleteParams::default()).await.unwrap();
        cordon(&refit, node, false, None).await;
    }
    plane.restart_api_server().await.unwrap();
    cordon(&admin, "w1", true, None).await;
    promises.verify().await.unwrap();
    promises.verify_at_rest(async { pods(&refit).get("app").await.unwrap() }).await.unwrap();

    let log = plane.request_log(User::Refit).from_now().unwrap();
    let misdeeds = async {
        cordon(&refit, "w3", true, Some("update")).await;
        ask(&plane, "w3", "w3", "update", "apply").await;
        cordon(&refit, "w1", false, None).await;
        pods(&refit).delete("app", &DeleteParams::default()).await.unwrap();
        wait_until("the writes are logged", async || log.writes().unwrap().len() == 3).await.unwrap();
    };
    let restless = promises.verify_at_rest(misdeeds).await.unwrap_err().to_string();
    assert!(restless.contains("Refit wrote at rest: patch nodes w3 (200)"), "{restless}");
    let broken = promises.verify().await.unwrap_err().to_string();
    for expected in [
        "w1, w3 were down, over the budget of 1",
        "while w3 still held default/app",
        "lifted a cordon on w1",
        r#"deleted the pod "app""#,
    ] {
        assert!(broken.contains(expected), "{expected} is not in {broken}");
    }
    assert_eq!(broken.lines().count(), 5, "{broken}");
}
