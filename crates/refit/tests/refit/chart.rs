//! The chart, and what is made from it.

use std::fs;

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use kube::api::PostParams;
use refit_api::conditions::{Health, Summary};
use refit_sandbox::{Tool, create_namespace};
use serde_json::{Value, json};

use crate::assert_has;
use crate::helm::{Helm, cluster_for_the_chart, documents, get, source};
use crate::program::{Program, apply, kubectl};

const ENFORCE: &str = "label --overwrite namespace refit-system pod-security.kubernetes.io/enforce";

#[tokio::test]
async fn a_release_installs_upgrades_its_crds_and_keeps_its_certificate() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    let plane = cluster_for_the_chart().await?;
    create_namespace(&plane.client(), "refit-system").await?;
    let install =
        "upgrade --install refit CHART --set hooks.certificate=self-made,controllers={upgrade,cluster-api}";

    kubectl(&plane, &format!("{ENFORCE}=baseline")).ends_with(0).await?;
    assert_has(&helm.run(&plane, install).ends_with(1).await?, "allows only baseline pods");
    kubectl(&plane, &format!("{ENFORCE}=privileged")).ends_with(0).await?;
    helm.run(&plane, install).ends_with(0).await?;
    let certificate = get(&plane, "secret refit-hooks").await?["data"].take();
    assert!(certificate["ca.crt"].is_string());

    // As a later release of the chart would have it.
    let later = plane.folder().join("chart");
    let copy = [source("charts/refit"), later.clone()];
    assert!(std::process::Command::new("cp").arg("-r").args(copy).status()?.success());
    let crds = later.join("files/crds.yaml");
    fs::write(&crds, fs::read_to_string(&crds)?.replace("- nup", "- later"))?;
    helm.run(&plane, &install.replace("CHART", later.to_str().unwrap())).ends_with(0).await?;
    assert_eq!(
        get(&plane, "crd nodeupdates.refit.dev").await?["spec"]["names"]["shortNames"],
        json!(["later"])
    );
    assert_eq!(get(&plane, "secret refit-hooks").await?["data"], certificate);

    let rescoped = format!("{install},scope.filter=blue");
    assert_has(&helm.run(&plane, &rescoped).ends_with(1).await?, "would both lead");
    for flags in [",replicas=0", "", ""] {
        helm.run(&plane, &format!("{rescoped}{flags}")).ends_with(0).await?;
    }
    // Beside pools the filter no longer divides Clusters, which changes their Lease.
    let with_pools = rescoped.replace("cluster-api}", "cluster-api,aso-pools}");
    for release in [&with_pools, &rescoped] {
        assert_has(&helm.run(&plane, release).ends_with(1).await?, "pools change what scope.filter divides");
        for flags in [",replicas=0", ""] {
            helm.run(&plane, &format!("{release}{flags}")).ends_with(0).await?;
        }
    }

    // Only the agent needs the namespace's label.
    kubectl(&plane, &format!("{ENFORCE}=restricted")).ends_with(0).await?;
    let pod = get(&plane, "deployment refit").await?["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it", "namespace": "refit-system"}, "spec": pod});
    apply(&plane, &pod.to_string()).ends_with(0).await?;

    for (verb, group, resource, namespace, allowed) in [
        ("create", "", "pods", "refit-system", true),
        ("create", "", "pods", "kube-system", false),
        ("patch", "cluster.x-k8s.io", "machines", "fleet", true),
        ("patch", "karpenter.sh", "nodeclaims", "", false),
    ] {
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let spec =
            json!({"user": "system:serviceaccount:refit-system:refit", "resourceAttributes": attributes});
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec}))?;
        let review = Api::all(plane.client()).create(&PostParams::default(), &review).await?;
        assert_eq!(review.status.unwrap().allowed, allowed, "{attributes}");
    }

    helm.run(&plane, "uninstall refit").ends_with(0).await?;
    let left =
        get(&plane, "extensionconfigs,clusterroles,deployments -l app.kubernetes.io/part-of=refit").await?;
    assert_eq!(left["items"], json!([]));
    get(&plane, "crd nodeupdates.refit.dev").await.map(drop)
}

/// The other tests take their rights from that file.
#[tokio::test]
async fn the_roles_are_exactly_the_generated_ones_and_aggregate_into_nothing() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    let all = "--set karpenter.mode=own,controllers={upgrade,cluster-api,eks-anywhere,aso-pools,scale-set-pools,karpenter}";
    let mut rendered = json!({});
    for object in documents(&helm.template(all).ends_with(0).await?)? {
        let reach = match object["kind"].as_str() {
            Some("ClusterRole") => "cluster",
            Some("Role") => "namespace",
            _ => continue,
        };
        assert!(!object.to_string().contains("aggregat"));
        let role = object["metadata"]["name"].as_str().unwrap().trim_start_matches("refit-");
        rendered[role][reach] = object["rules"].clone();
    }
    assert_eq!([rendered], *documents(&fs::read_to_string(source("charts/refit/files/roles.yaml"))?)?);
    Ok(())
}

#[tokio::test]
async fn a_release_for_part_of_a_fleet_registers_for_no_more_than_that() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    let selectors = async |values: &str| {
        let flags = format!("--set controllers={{cluster-api}},{values}");
        let objects = documents(&helm.template(&flags).ends_with(0).await?)?;
        let configs = objects.iter().filter(|object| object["kind"] == "ExtensionConfig");
        anyhow::Ok(configs.map(|config| config["spec"]["namespaceSelector"].clone()).collect::<Value>())
    };
    assert_eq!(selectors("scope.filter=blue").await?, json!([{}]));
    assert_eq!(selectors("scope.filter=blue,hooks.enabled=false").await?, json!([]));
    let only_prod = json!({"matchLabels": {"kubernetes.io/metadata.name": "prod"}});
    assert_eq!(selectors("scope.namespace=prod").await?, json!([only_prod]));
    Ok(())
}

#[tokio::test]
async fn mistaken_values_are_refused_by_name() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    for (value, name) in [
        ("controllers={upgrades}", "controllers"),
        ("replicaCount=3", "replicaCount"),
        ("image.repository=registry.test/refit:1", "repository"),
        ("image.tag=1", "tag"),
        ("hooks.certificate=vault", "certificate"),
    ] {
        let said = helm.template(&format!("--set {value}")).ends_with(1).await?;
        assert_has(&said, "schema");
        assert_has(&said, name);
    }
    Ok(())
}

#[tokio::test]
async fn the_manifests_are_current() -> Result<()> {
    let Some(helm) = Helm::find_or_skip()? else { return Ok(()) };
    for (file, controllers) in [
        ("deploy/refit.yaml", "upgrade"),
        ("deploy/refit-cluster-api.yaml", "upgrade,cluster-api,eks-anywhere"),
    ] {
        let flags = format!("--set namespace.create=true,controllers={{{controllers}}}");
        let rendered = documents(&helm.template(&flags).ends_with(0).await?)?;
        assert!(
            rendered == documents(&fs::read_to_string(source(file))?)?,
            "{file} is stale; run `make generate`"
        );
    }
    Ok(())
}

#[tokio::test]
async fn argo_cd_reads_each_health_from_the_conditions() -> Result<()> {
    let Some(lua) = Tool::Lua.find_or_skip()? else { return Ok(()) };
    let patch = documents(&fs::read_to_string(source("deploy/argocd-health.yaml"))?)?;
    let check = patch[0]["data"]["resource.customizations.health.refit.dev_ClusterUpgrade"].as_str().unwrap();
    let status = |health, generation| {
        let summary = Summary { health, reason: "Test", message: "why", generation: Some(generation) };
        let conditions = summary.conditions(&[], jiff::Timestamp::UNIX_EPOCH);
        json!(refit_api::ClusterUpgradeStatus {
            conditions,
            observed_generation: Some(generation),
            ..Default::default()
        })
    };
    for (status, expected) in [
        (status(Health::Ready, 2), "Healthy\twhy"),
        (status(Health::Reconciling, 2), "Progressing\twhy"),
        (status(Health::Stalled, 2), "Degraded\twhy"),
        (status(Health::Suspended, 2), "Suspended\twhy"),
        (status(Health::Ready, 1), "Progressing\tWaiting for Refit"),
        (Value::Null, "Progressing\tWaiting for Refit"),
    ] {
        let object = in_lua(&json!({"metadata": {"generation": 2}, "status": status}));
        let script =
            format!("obj = {object} local it = (function() {check} end)() print(it.status, it.message)");
        assert_eq!(
            Program::start(&lua, &source("none"), ["-e", &script]).ends_with(0).await?.trim(),
            expected
        );
    }
    Ok(())
}

fn in_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(in_lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, it)| format!("{key} = {}", in_lua(it))).collect())
        }
        scalar => scalar.to_string(),
    }
}
