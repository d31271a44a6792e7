use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use refit_sandbox::{connect, wait_until};

#[tokio::test]
async fn the_cluster_of_up_goes_even_if_it_is_killed() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit-sandbox"));
    let mut up = command.arg("up").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(up.stdout.take().unwrap()).lines().map_while(Result::ok);
    let kubeconfig = lines.find_map(|line| line.trim().strip_prefix("export KUBECONFIG=").map(PathBuf::from));
    let looking = async {
        let nodes = Api::<Node>::all(connect(kubeconfig.as_ref()?).await.ok()?);
        Some((nodes.list(&ListParams::default()).await.ok()?.items, nodes))
    };
    let found = looking.await;
    up.kill().unwrap();
    up.wait().unwrap();

    let ((listed, nodes), kubeconfig) = (found.unwrap(), kubeconfig.unwrap());
    assert_eq!(listed.len(), 30);
    wait_until("the folder is gone", async || !kubeconfig.parent().unwrap().exists()).await.unwrap();
    wait_until("the API server is gone", async || nodes.get("control-a").await.is_err()).await.unwrap();
}
