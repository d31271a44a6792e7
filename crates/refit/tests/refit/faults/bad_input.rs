//! Odd objects among good ones, and hook requests that break the rules.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use refit_api::names::{AGENT_FOR, DEFAULT_NAMESPACE, PROBLEM};
use refit_api::{NodePhase, NodeUpdate, NodeUpdateSpec};
use refit_sandbox::{
    BarePod, ControlPlane, Controllers, Fault, KubeletOptions, Kubelets, SimulatedNode, User, wait_until,
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::assert_has;
use crate::fleet::{Fleet, NEEDED};
use crate::hook_caller::{API, Authority, lonely_operator};
use crate::program::Program;

/// What Kubernetes allows one object's annotations in all.
const ANNOTATION_BYTES: usize = 256 << 10;
/// Kubernetes stores it, and Refit's clock library cannot.
const END_OF_TIME: &str = "9999-12-31T23:59:59Z";
const ESCAPE: &str = "\x1b[2J";

/// Untyped, since the test must read what no Rust type can.
fn api<K: Resource<DynamicType = ()>>(plane: &ControlPlane, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(plane.client(), &ApiResource::erase::<K>(&())),
        _ => Api::namespaced_with(plane.client(), namespace, &ApiResource::erase::<K>(&())),
    }
}

async fn edit(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<()> {
    let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
    api.patch(name, &params, &patch).await?;
    api.patch_status(name, &params, &patch).await?;
    Ok(())
}

fn ballast(bytes: usize) -> Value {
    json!({"ballast": "x".repeat(bytes - "ballast".len())})
}

async fn until_phase(plane: &ControlPlane, node: &str, phase: NodePhase) -> Result<String> {
    wait_until(&format!("{node} is {phase:?}"), async || {
        let status = api::<NodeUpdate>(plane, DEFAULT_NAMESPACE).get(node).await?.data["status"].take();
        ensure!(status["phase"] == json!(phase), "{status}");
        Ok(status["conditions"][0]["message"].as_str().unwrap().to_owned())
    })
    .await
}

#[tokio::test]
async fn odd_nodes_pods_and_reports_are_named_and_stall_no_other() -> Result<()> {
    let plane = ControlPlane::start(Controllers::None).await?;
    plane.install_refit().await?;
    let _kubelets =
        Kubelets::start(plane.client(), KubeletOptions { agents_only: true, ..Default::default() });
    add_odd_nodes(&plane).await?;
    let refit = |arguments: &str| Program::refit(&plane.kubeconfig(User::Refit), arguments);
    let upgrade = format!(
        "upgrade --to {} --drain-timeout 3s --skip-blocked-nodes --yes --no-wait",
        plane.new_version()
    );
    refit(&upgrade).ends_with(0).await?;
    let operator = Program::operator(&plane.kubeconfig(User::Refit), "--controllers upgrade");

    assert_has(&until_phase(&plane, "full", NodePhase::Blocked).await?, "metadata.annotations: Too long");
    for node in ["heavy", "plain"] {
        until_phase(&plane, node, NodePhase::Succeeded).await?;
    }
    let pod = api::<Pod>(&plane, "default").get_opt("timeless").await?;
    assert!(pod.is_none(), "its node was upgraded without evicting it");
    let status = refit("status").ends_with(0).await?;
    for part in [
        "give at most 64 characters",
        "\"latest\\u{1b}[2J\" is not a Kubernetes version",
        "NodeUpdate refit-system/unread cannot be read",
    ] {
        assert_has(&status, part);
    }
    assert!(status.len() < 5000 && !status.contains(ESCAPE), "{status}");

    SimulatedNode::worker("babbling", plane.old_version())
        .fault(Fault::Silent)
        .create(&plane.client())
        .await?;
    let message = tokio::select! {
        error = babble(&plane) => return error,
        message = until_phase(&plane, "babbling", NodePhase::Failed) => message?,
    };
    assert_has(&message, "the agent keeps ending without a report");
    assert!(message.len() < 600 && !message.contains(ESCAPE), "{message}");
    assert!(!operator.said().contains("panicked"));
    Ok(())
}

async fn add_odd_nodes(plane: &ControlPlane) -> Result<()> {
    let version = |text: String| json!({"status": {"nodeInfo": {"kubeletVersion": text}}});
    for (name, oddity) in [
        ("full", json!({"metadata": {"annotations": ballast(ANNOTATION_BYTES)}})),
        (
            "heavy",
            json!({
                "metadata": {"annotations": ballast(ANNOTATION_BYTES - 300)},
                "spec": {"providerID": format!("azure:///../{ESCAPE}{}", "/".repeat(100_000))},
            }),
        ),
        ("latest", version(format!("latest{ESCAPE}"))),
        ("long", version(format!("v1.33.4-{}", "x".repeat(100_000)))),
        ("plain", json!({})),
        ("unread", json!({})),
    ] {
        let node = SimulatedNode::worker(name, plane.old_version()).create(&plane.client()).await?;
        edit(&api::<Node>(plane, ""), name, oddity).await?;
        if name == "unread" {
            let spec = NodeUpdateSpec {
                hold: true,
                ..NodeUpdateSpec::new(name, &node.uid().unwrap(), plane.new_version())
            };
            let update = serde_json::from_value(json!(NodeUpdate::new(name, spec)))?;
            let updates = api::<NodeUpdate>(plane, DEFAULT_NAMESPACE);
            updates.create(&PostParams::default(), &update).await?;
            let junk = Patch::Merge(json!({"status": {"phase": "Pending", "fromVersion": "junk"}}));
            updates.patch(name, &PatchParams::default(), &junk).await?;
        }
    }

    // The simulated kubelets cannot read such a pod either, so it must go without their word.
    BarePod::new("timeless", "plain")
        .controlled_by("ReplicaSet")
        .grace_period(0)
        .create(&plane.client())
        .await?;
    edit(&api::<Pod>(plane, "default"), "timeless", json!({"status": {"startTime": END_OF_TIME}})).await
}

/// Ends each agent of the node `babbling` with garbage, for as long as it is polled.
async fn babble(plane: &ControlPlane) -> Result<()> {
    let agents = api::<Pod>(plane, DEFAULT_NAMESPACE);
    let running =
        ListParams::default().labels(AGENT_FOR).fields("spec.nodeName=babbling,status.phase=Pending");
    let garbage = [
        r#"{"protocol":2,"outcome":"do"#.to_owned(),
        r#"{"protocol":99,"outcome":"done","message":""}"#.to_owned(),
        format!(r#"{{"protocol":2,"outcome":"done","message":"{}"}}"#, "x".repeat(100_000)),
        "[".repeat(4000),
        format!("\0{ESCAPE}\u{fffd}").repeat(500),
    ];
    for message in garbage.iter().cycle() {
        let agent =
            wait_until("an agent starts", async || agents.list(&running).await?.items.pop().context("none"))
                .await?;
        let container =
            json!({"name": "agent", "state": {"terminated": {"exitCode": 0, "message": message}}});
        edit(
            &agents,
            &agent.name_any(),
            json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}}),
        )
        .await?;
    }
    Ok(())
}

/// `fleet` must be empty.
pub async fn odd_machines_stall_no_other(fleet: Fleet) -> Result<()> {
    let workload = &fleet.workload.plane;
    for node in ["heavy", "odd", "unread"] {
        SimulatedNode::worker(node, workload.old_version()).create(&workload.client()).await?;
    }
    fleet.add_cluster("edge").await?;
    for name in ["heavy", "odd", "unread"] {
        fleet.add_deployment("edge", name, &[name]).await?;
        fleet.annotate(name).await?;
    }
    for plural in ["machines", "machinedeployments"] {
        accept_anything(&fleet.management, &format!("{plural}.cluster.x-k8s.io")).await?;
    }
    let long = format!("v1.33.4-{ESCAPE}{}", "x".repeat(100_000));
    for (kind, name, oddity) in [
        ("Machine", "m-unread", json!({"spec": {"version": 7}})),
        (
            "Machine",
            "m-heavy",
            json!({"metadata": {"annotations": ballast(ANNOTATION_BYTES - 200)}, "spec": {"providerID": long}}),
        ),
        ("Machine", "m-odd", json!({"spec": {"version": long, "providerID": ["a", 1]}})),
        ("MachineDeployment", "odd", json!({"spec": {"template": {"spec": {"version": long}}}})),
    ] {
        wait_until("the looser schema holds", async || fleet.patch(kind, name, oddity.clone()).await).await?;
    }

    let operator = fleet.operator("--controllers eks-anywhere,cluster-api --leader-elect=false");
    fleet.until_annotation("MachineDeployment", "heavy", NEEDED, None).await?;
    fleet.until_annotation("MachineDeployment", "odd", PROBLEM, Some("give at most 64 characters")).await?;
    fleet.until_annotation("MachineDeployment", "unread", PROBLEM, Some("cannot be read")).await?;
    let status = fleet.refit("status").ends_with(0).await?;
    assert!(status.len() < 5000 && !status.contains(ESCAPE), "{status}");
    assert_eq!(fleet.workload.old_nodes().await?, ["odd", "unread"]);
    assert!(!operator.said().contains("panicked"));
    fleet.workload.promises.verify().await
}

/// As if a later release had changed the types of its fields.
async fn accept_anything(plane: &ControlPlane, crd: &str) -> Result<()> {
    let definitions = api::<CustomResourceDefinition>(plane, "");
    let mut versions = definitions.get(crd).await?.data["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        version["schema"] =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    }
    definitions
        .patch(crd, &PatchParams::default(), &Patch::Merge(json!({"spec": {"versions": versions}})))
        .await?;
    Ok(())
}

#[tokio::test]
async fn slow_hook_requests_are_given_up_on_and_delay_no_other() -> Result<()> {
    let (folder, authority) = (tempfile::tempdir()?, Authority::new());
    let (operator, _silent) = lonely_operator(folder.path(), &authority.equip(folder.path()))?;
    let caller = authority.caller(&operator, None).await?;
    let mut mute = tokio::net::TcpStream::connect(operator.address("--webhook-bind-address").await?).await?;
    let mut slow = authority.connect(&operator).await?;
    let unfinished = format!("POST /{API}/updatemachine/any HTTP/1.0\r\ncontent-length: 100\r\n\r\n{{");
    slow.write_all(unfinished.as_bytes()).await?;
    slow.flush().await?;
    let mut refusal = std::pin::pin!(async {
        let mut answer = Vec::new();
        // How the server hangs up does not matter.
        let _ = slow.read_to_end(&mut answer).await;
        String::from_utf8(answer)
    });

    let machine = json!({"metadata": {"namespace": "x".repeat(1 << 20), "name": ESCAPE}, "spec": {"version": "v1.34.3"}});
    let huge = json!({"apiVersion": API, "kind": "UpdateMachineRequest", "desired": {"machine": machine}});
    tokio::select! {
        biased;
        answer = &mut refusal => panic!("the slow request ended first: {answer:?}"),
        answer = caller.post("updatemachine/any", huge.to_string()) => assert_eq!(answer?["retryAfterSeconds"], 1),
    }

    let refusal = refusal.await?;
    assert_has(&refusal, "408 Request Timeout");
    assert_has(&refusal, "the body must arrive within 10s");
    assert_eq!(mute.read(&mut [0]).await?, 0, "a mute caller is hung up on");
    Ok(())
}
