//! `refit doctor`.

use anyhow::Result;
use refit_sandbox::azure::Azure;
use refit_sandbox::karpenter::{Karpenter, Launch};
use refit_sandbox::scale_sets::{self, MANAGED_CONTROL_PLANE};
use refit_sandbox::{ClusterApi, ControlPlane, Controllers, ForeignKind, User, create_namespace, wait_until};
use serde_json::{Value, json};

use crate::assert_has;
use crate::fleet::Fleet;
use crate::helm::EXTENSION_CONFIG;
use crate::program::{Program, apply, kubectl};

const STRICT_POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: strict}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: '!has(object.spec.hostPID)', message: no host processes}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: strict}
spec: {policyName: strict, validationActions: [Deny]}";

fn doctor(plane: &ControlPlane, flags: &str) -> Program {
    Program::refit(&plane.kubeconfig(User::Refit), format!("doctor -o json {flags}").trim())
}

/// One line for each finding: its level, its check and its message.
async fn findings(doctor: Program, status: i32) -> Result<String> {
    let report: Value = serde_json::from_str(&doctor.ends_with(status).await?)?;
    assert_eq!(report["healthy"], status == 0);
    let line = |it: &Value| {
        assert_eq!(it["fix"].is_string(), it["level"] != "ok", "{it}");
        format!("{} {}: {}\n", it["level"], it["check"], it["message"]).replace('"', "")
    };
    Ok(report["findings"].as_array().unwrap().iter().map(line).collect())
}

async fn deploy(
    plane: &ControlPlane,
    name: &str,
    (key, value): (&str, &str),
    arguments: &[&str],
) -> Result<()> {
    let (labels, container) = (json!({key: value}), if name == "refit" { "refit" } else { "manager" });
    let pod = json!({"serviceAccountName": name, "containers": [{"name": container, "image": name, "args": arguments}]});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "refit-system", "name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    apply(plane, &deployment.to_string()).ends_with(0).await.map(drop)
}

#[tokio::test]
async fn an_installation_is_mended_by_following_the_advice() -> Result<()> {
    let plane = ControlPlane::start(Controllers::None).await?;
    let run = async |arguments: &str| kubectl(&plane, arguments).ends_with(0).await;
    let untouched = findings(doctor(&plane, ""), 0).await?;
    assert_has(&untouched, "ok crds: `refit upgrade` will install");
    assert_has(&untouched, "ok rights: you may");
    let powerless = findings(Program::refit(&plane.kubeconfig(User::Nobody), "doctor -o json"), 1).await?;
    assert_has(&powerless, "failure rights: you may not");
    assert_has(&powerless, "warning crds: not checked");

    create_namespace(&plane.client(), "refit-system").await?;
    run("label --overwrite namespace refit-system pod-security.kubernetes.io/enforce=baseline").await?;
    let arguments = ["run", "--controllers=upgrade", "--agent-image", "registry.test/refit:dev"];
    deploy(&plane, "refit", ("app.kubernetes.io/part-of", "refit"), &arguments).await?;
    let broken = findings(doctor(&plane, ""), 1).await?;
    for check in
        ["operator: refit-system/refit has 0", "rights: the service account refit", "crds", "pod-security"]
    {
        assert_has(&broken, &format!("failure {check}"));
    }

    let text = Program::refit(&plane.kubeconfig(User::Refit), "doctor").ends_with(1).await?;
    let relabel = text.split('`').find(|command| command.starts_with("kubectl label")).unwrap();
    run(relabel.trim_start_matches("kubectl ")).await?;
    plane.install_refit().await?;
    run("create clusterrolebinding refit --clusterrole=cluster-admin --serviceaccount=refit-system:refit")
        .await?;
    let available = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    run(&format!("-n refit-system patch deployment refit --subresource=status -p {available}")).await?;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w1"}});
    apply(&plane, &node.to_string()).ends_with(0).await?;
    let images = json!({"status": {"images": [{"names": ["registry.test/refit:dev"]}]}});
    run(&format!("patch node w1 --subresource=status -p {images}")).await?;
    let mended = wait_until("the binding holds", async || findings(doctor(&plane, ""), 0).await).await?;
    assert!(mended.lines().all(|line| line.starts_with("ok ")), "{mended}");
    assert_eq!(run("get pods --all-namespaces -o name").await?, "");

    apply(&plane, STRICT_POLICY).ends_with(0).await?;
    assert_has(
        &wait_until("the policy holds", async || findings(doctor(&plane, ""), 1).await).await?,
        "no host processes",
    );
    Ok(())
}

#[tokio::test]
async fn what_would_make_cluster_api_replace_machines_is_found() -> Result<()> {
    let fleet = Fleet::start(ClusterApi::V1_14, &[]).await?;
    let plane = &fleet.management;
    ForeignKind::install(&plane.client(), &[EXTENSION_CONFIG]).await?;
    fleet.add_cluster("edge").await?;
    fleet.add_deployment("edge", "md", &[]).await?;
    deploy(plane, "capi", ("cluster.x-k8s.io/provider", "cluster-api"), &["--feature-gates=RuntimeSDK=true"])
        .await?;
    let service = json!({"service": {"namespace": "refit-system", "name": "refit-hooks"}});
    EXTENSION_CONFIG
        .create(
            &plane.client(),
            "",
            json!({"metadata": {"name": "refit"}, "spec": {"clientConfig": service}}),
        )
        .await?;
    let operators = ["--watch-namespace=fleet", "--watch-selector=!team"]
        .map(|shard| fleet.operator(&format!("--controllers cluster-api {shard}")));
    for operator in &operators {
        operator.until_it_says("\"leading\"").await?;
    }

    let found = findings(doctor(plane, "--controllers cluster-api"), 1).await?;
    for finding in [
        "ok other-crds",
        "all cover fleet/edge",
        "failure feature-gates: refit-system/capi lacks InPlaceUpdates",
        "can replace machines at each change: fleet/md",
        "failure extension: the ExtensionConfig refit is unreachable: its Service has no ready endpoint",
        "failure extension: the ExtensionConfig refit selects no namespace",
    ] {
        assert_has(&found, finding);
    }
    Ok(())
}

#[tokio::test]
async fn capz_and_azure_are_checked_and_no_secret_is_told() -> Result<()> {
    let launch = Launch::default();
    let (plane, karpenter) = Karpenter::in_new_cluster(Azure::start().await?, &launch).await?;
    let (kubeconfig, mut variables) = (plane.kubeconfig(User::Refit), karpenter.variables(&launch));
    let check =
        |variables: &[_]| Program::with(variables, &kubeconfig, "doctor -o json --controllers karpenter");
    assert_has(&findings(check(&[]), 1).await?, "failure azure: no sign-in was tried");
    assert_has(
        &findings(check(&variables), 0).await?,
        "ok azure: this shell's credential lists the VMs of nodes",
    );
    variables.push(("AZURE_CLIENT_SECRET".into(), "hunter2".into()));
    let refused = findings(check(&variables), 1).await?;
    assert!(refused.contains("failure azure: cannot sign in") && !refused.contains("hunter2"), "{refused}");

    let fleet = scale_sets::Fleet::new(&plane, ClusterApi::V1_14, Azure::start().await?)?;
    fleet.install().await?;
    let pool = fleet.add("prod", 1, json!({})).await?;
    let spec = json!({"version": "v1.34.3", "location": "westus2", "resourceGroupName": "aks", "identityRef": {"name": "it"}});
    pool.create(MANAGED_CONTROL_PLANE, json!({"metadata": {"name": "aks"}, "spec": spec})).await?;
    kubectl(&plane, "-n prod delete secrets --all").ends_with(0).await?;
    deploy(&plane, "capz", ("cluster.x-k8s.io/provider", "infrastructure-azure"), &[]).await?;
    let found = findings(doctor(&plane, "--controllers scale-set-pools"), 1).await?;
    assert_has(&found, "failure upstream: refit-system/capz still runs AzureMachinePool");
    assert_has(&found, "would also stop 1 AzureManagedControlPlane");
    assert_has(&found, "failure azure-identities: the AzureClusterIdentity prod/");
    Ok(())
}

#[tokio::test]
async fn a_policy_that_would_refuse_the_agent_is_found_before_the_namespace_exists() -> Result<()> {
    let plane = ControlPlane::start(Controllers::None).await?;
    assert_has(&findings(doctor(&plane, ""), 0).await?, "ok pod-security");
    apply(&plane, STRICT_POLICY).ends_with(0).await?;
    let refused = wait_until("the policy holds", async || findings(doctor(&plane, ""), 1).await).await?;
    assert_has(&refused, "no host processes (tried in the namespace default)");
    assert!(!kubectl(&plane, "get namespaces -o name").ends_with(0).await?.contains("refit"));
    Ok(())
}
