use kube::ResourceExt;
use kube::api::EvictParams;
use refit_protocol::Outcome::{Broken, Done, Restored, Untouched};
use refit_sandbox::{
    ControlPlane, Controllers, Fault, KubeletOptions, Kubelets, SimulatedNode, Workload, simulate, wait_until,
};

use crate::agent::{answer, ask, node_status, pods, status};

#[tokio::test]
async fn each_fault_ends_as_documented_and_work_survives_an_outage() {
    let mut plane = ControlPlane::start(Controllers::None).await.unwrap();
    let (client, old, new) = (plane.client(), plane.old_version(), plane.new_version());
    let _kubelets = Kubelets::start(client.clone(), KubeletOptions::default());

    // Each attempt: the update's id, then the outcome and the Node's version after it.
    let cases = [
        (Fault::BadDigest, "stage", vec![("a", Some(Untouched), &old)]),
        (Fault::Broken, "stage", vec![("a", Some(Done), &old)]),
        (Fault::Broken, "control-plane", vec![("a", Some(Broken), &old)]),
        (Fault::Broken, "apply", vec![("a", Some(Broken), &old)]),
        (Fault::WrongVersion, "apply", vec![("a", Some(Done), &old)]),
        (Fault::BadKubelet, "apply", vec![("a", Some(Restored), &old), ("b", Some(Restored), &old)]),
        (Fault::LoseReportOnce, "apply", vec![("a", None, &new), ("a", Some(Done), &new)]),
        (
            Fault::BadKubeletOnce,
            "apply",
            vec![("a", Some(Restored), &old), ("a", Some(Restored), &old), ("b", Some(Done), &new)],
        ),
    ];
    for (case, (fault, step, attempts)) in cases.into_iter().enumerate() {
        let node = format!("w{case}");
        SimulatedNode::worker(&node, old.clone()).fault(fault).create(&client).await.unwrap();
        for (attempt, (id, outcome, version)) in attempts.into_iter().enumerate() {
            let pod = format!("{node}-{attempt}");
            ask(&plane, &pod, &node, id, step).await;
            let (phase, report) = answer(&client, &pod).await;
            assert_eq!(report.map(|report| report.outcome), outcome, "{fault:?}, attempt {attempt}");
            assert_eq!(phase, if outcome == Some(Done) { "Succeeded" } else { "Failed" });
            assert_eq!(node_status(&client, &node).await["nodeInfo"]["kubeletVersion"], version.to_string());
        }
    }

    for (node, fault) in [("silent", Fault::Silent), ("held", Fault::HoldApply)] {
        SimulatedNode::worker(node, old.clone()).fault(fault).create(&client).await.unwrap();
        ask(&plane, node, node, "a", "apply").await;
    }
    wait_until("held runs", async || status(&client, "held").await["phase"] == "Running").await.unwrap();
    plane.restart_api_server().await.unwrap();
    for (node, phase) in [("silent", "Pending"), ("held", "Running")] {
        assert_eq!(status(&client, node).await["phase"], phase);
        simulate(&client, node, &[]).await.unwrap();
        assert_eq!(answer(&client, node).await.0, "Succeeded");
    }

    for (faults, ready) in [(&[Fault::NotReady][..], "False"), (&[], "True")] {
        simulate(&client, "held", faults).await.unwrap();
        let shown = async || node_status(&client, "held").await["conditions"][0]["status"] == ready;
        wait_until("the Ready condition follows", shown).await.unwrap();
    }
}

#[tokio::test]
async fn an_evicted_pod_stops_and_its_replacement_starts() {
    let plane = ControlPlane::start(Controllers::Workloads).await.unwrap();
    let client = plane.client();
    let _kubelets =
        Kubelets::start(client.clone(), KubeletOptions { heartbeats: true, ..Default::default() });
    SimulatedNode::control_plane("cp", plane.new_version()).create(&client).await.unwrap();
    SimulatedNode::worker("w1", plane.old_version()).zone("a").create(&client).await.unwrap();
    Workload::new("web", 2).create(&client).await.unwrap();

    let running = async || {
        let params = kube::api::ListParams::default().fields("status.phase=Running,spec.nodeName=w1");
        pods(&client).list(&params).await.unwrap().iter().map(ResourceExt::name_any).collect::<Vec<_>>()
    };
    let evicted = running().await.remove(0);
    pods(&client).evict(&evicted, &EvictParams::default()).await.unwrap();
    let replaced =
        async || Some(running().await).is_some_and(|now| now.len() == 2 && !now.contains(&evicted));
    wait_until("the pod is replaced", replaced).await.unwrap();

    let leases =
        kube::Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(client, "kube-node-lease");
    wait_until("w1 has a Lease", async || leases.get("w1").await).await.unwrap();
}
