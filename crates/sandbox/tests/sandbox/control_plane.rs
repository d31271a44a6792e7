use futures::TryStreamExt;
use http::StatusCode;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use refit_sandbox::{
    Breakpoint, ControlPlane, Controllers, SimulatedNode, Treatment, User, connect, wait_until,
};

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

    meddle(&plane).await.unwrap();

    let folder = plane.folder().to_owned();
    drop(plane);
    assert!(!folder.exists());
}

async fn meddle(plane: &ControlPlane) -> anyhow::Result<()> {
    let breakpoint = Breakpoint::default();
    let proxy = plane.http_proxy(User::Refit, &breakpoint).await?;
    let client = connect(proxy.kubeconfig()).await?;
    let create = async |name| SimulatedNode::worker(name, plane.old_version()).create(&client).await;
    let exists = async |name| Api::<Node>::all(plane.client()).get(name).await.is_ok();

    proxy.treat(|_| Treatment::Refuse(StatusCode::TOO_MANY_REQUESTS));
    assert!(create("refused").await.is_err() && !exists("refused").await);
    proxy.treat(|_| Treatment::RefuseAfterwards(StatusCode::INTERNAL_SERVER_ERROR));
    assert!(create("taken").await.is_err() && exists("taken").await);
    proxy.treat(|_| Treatment::Pass);

    breakpoint.stop_at(Some(2));
    let die = async {
        breakpoint.reached().await;
        breakpoint.discard_held();
    };
    let (unanswered, ()) = tokio::join!(create("unanswered"), die);
    assert!(unanswered.is_err() && exists("unanswered").await);
    assert_eq!(breakpoint.writes(), ["POST /api/v1/nodes"; 2]);

    let watch = Api::<Node>::all(client.clone()).watch(&WatchParams::default(), "0").await?;
    assert_eq!(proxy.expire_watches(), 1);
    let events: Vec<_> = watch.try_collect().await?;
    assert!(matches!(events.last(), Some(WatchEvent::Error(status)) if status.code == 410));
    Ok(())
}
