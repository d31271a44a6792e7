use k8s_openapi::api::core::v1::Node;
use kube::Api;
use refit_sandbox::{ControlPlane, Controllers, SimulatedNode, User, connect, wait_until};

#[tokio::test]
async fn users_logs_the_proxy_and_the_end() {
    let plane = ControlPlane::start(Controllers::None).await.unwrap();
    plane.install_refit().await.unwrap();
    assert_eq!(plane.old_version().minors_behind(&plane.new_version()), 1);

    let nobody = Api::<Node>::all(connect(&plane.kubeconfig(User::Nobody)).await.unwrap());
    assert!(matches!(nobody.get("w1").await, Err(kube::Error::Api(status)) if status.code == 403));

    let proxy = plane.proxy(User::Refit).await.unwrap();
    let refit = connect(proxy.kubeconfig()).await.unwrap();
    SimulatedNode::worker("w1", plane.old_version()).create(&refit).await.unwrap();
    let nodes = Api::<Node>::all(refit);
    proxy.cut();
    assert!(nodes.get("w1").await.is_err());
    proxy.heal();
    nodes.get("w1").await.unwrap();

    let log = plane.request_log(User::Refit);
    wait_until("both requests are logged", async || log.requests().unwrap().len() == 2).await.unwrap();
    let writes: Vec<_> = log.writes().unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(writes, ["create nodes w1 (201)"]);
    assert_eq!(log.from_now().unwrap().requests().unwrap(), []);

    let folder = plane.folder().to_owned();
    drop(plane);
    assert!(!folder.exists());
}
