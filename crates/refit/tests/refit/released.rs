//! Today's Refit takes over clusters as the first release left them. See ../released/README.md.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams, TypeMeta,
};
use kube::{Api, Client, ResourceExt};
use refit_api::{SCHEMA_REVISION, names, schema_revision_of};
use refit_sandbox::{
    BarePod, Controllers, Fault, Promises, SIMULATE, SimulatedNode, Terms, User, wait_until,
};
use serde_json::{Value, json};

use crate::bed::Bed;
use crate::program::IMAGE;

const WORKERS: [&str; 3] = ["w1", "w2", "w3"];

/// Longer than any default timeout, none of which may count the time in which no Refit ran.
const DOWNTIME: SignedDuration = SignedDuration::from_hours(24);

/// A recording, with the UIDs of the objects that have been made from it so far.
struct Recording(String);

impl Recording {
    fn new(bed: &Bed, text: &str) -> Result<Self> {
        let mut all: Value = serde_json::from_str(text)?;
        let recorded: Timestamp = serde_json::from_value(all["recordedAt"].clone())?;
        shift_times(
            &mut all,
            (Timestamp::now() - DOWNTIME).round(jiff::Unit::Second)?.duration_since(recorded),
        );
        let text = all.to_string().replace("v1.34.3", "NEW-VERSION");
        let text = text.replace("v1.33.4", &bed.plane.old_version().to_string());
        Ok(Self(text.replace("NEW-VERSION", &bed.plane.new_version().to_string())))
    }

    fn list(&self, name: &str) -> Vec<Value> {
        serde_json::from_value(serde_json::from_str::<Value>(&self.0).unwrap()[name].take()).unwrap()
    }

    /// Pods' names hold the first eight letters of a UID.
    fn remap(&mut self, recorded: &Value, made: &impl ResourceExt) {
        let old = recorded["metadata"]["uid"].as_str().unwrap();
        let new = made.uid().unwrap();
        self.0 = self.0.replace(old, &new).replace(&old[..8], &new[..8]);
    }

    /// The hosts stay silent, so that the pods keep their recorded status.
    async fn load(mut self, client: &Client) -> Result<()> {
        let as_refit = PatchParams { field_manager: Some("refit".into()), ..PatchParams::default() };
        for node in self.list("nodes") {
            let name = name_of(&node);
            let version = serde_json::from_value(node["status"]["nodeInfo"]["kubeletVersion"].clone())?;
            let role =
                if WORKERS.contains(&name) { SimulatedNode::worker } else { SimulatedNode::control_plane };
            self.remap(&node, &role(name, version).fault(Fault::Silent).create(client).await?);
        }
        // Owners come before what they own.
        for position in 0..self.list("objects").len() {
            self.create(client, position).await?;
        }
        for mut node in self.list("nodes") {
            node["metadata"]["annotations"]
                .as_object_mut()
                .context("it has no annotations")?
                .remove(SIMULATE);
            let marks =
                json!({"metadata": {"annotations": node["metadata"]["annotations"]}, "spec": node["spec"]});
            Api::<Node>::all(client.clone()).patch(name_of(&node), &as_refit, &Patch::Merge(marks)).await?;
        }
        for mut object in self.list("objects") {
            // Each object is in its first generation here.
            let edits = object["metadata"]["generation"].as_i64().context("it has no generation")? - 1;
            shift_generations(&mut object["status"], -edits);
            let status = Patch::Merge(json!({"status": object["status"]}));
            api_of(client, &object)?.patch_status(name_of(&object), &as_refit, &status).await?;
        }
        Ok(())
    }

    async fn create(&mut self, client: &Client, position: usize) -> Result<()> {
        let recorded = &self.list("objects")[position];
        let mut object: DynamicObject = serde_json::from_value(recorded.clone())?;
        object.metadata.uid = None;
        let as_refit = PostParams { field_manager: Some("refit".into()), dry_run: false };
        self.remap(recorded, &api_of(client, recorded)?.create(&as_refit, &object).await?);
        Ok(())
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn api_of(client: &Client, object: &Value) -> Result<Api<DynamicObject>> {
    let kind = GroupVersionKind::try_from(serde_json::from_value::<TypeMeta>(object.clone())?)?;
    Ok(Api::namespaced_with(client.clone(), "refit-system", &ApiResource::from_gvk(&kind)))
}

fn shift_times(value: &mut Value, by: SignedDuration) {
    match value {
        Value::String(text) if let Ok(time) = text.parse::<Timestamp>() => *text = (time + by).to_string(),
        Value::Array(items) => items.iter_mut().for_each(|item| shift_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shift_times(field, by)),
        _ => {}
    }
}

fn shift_generations(status: &mut Value, by: i64) {
    if let Some(generation) = status["observedGeneration"].as_i64() {
        status["observedGeneration"] = json!(generation + by);
    }
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        shift_generations(condition, by);
    }
}

async fn released(recording: &str) -> Result<Bed> {
    let mut bed = Bed::start(Controllers::None, &[], 1).await?;
    let client = bed.plane.client();
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in serde_json::from_str::<Vec<CustomResourceDefinition>>(include_str!("../released/crds.json"))? {
        crds.create(&PostParams::default(), &crd).await?;
        let kind = GroupVersionKind::gvk(&crd.spec.group, &crd.spec.versions[0].name, &crd.spec.names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &crd.spec.names.plural);
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        wait_until("the CRD is served", async || objects.list(&ListParams::default()).await.is_ok()).await?;
    }
    Recording::new(&bed, recording)?.load(&client).await?;
    bed.promises = Promises::watch(&bed.plane, Terms::budget(1)).await?;
    Ok(bed)
}

/// `left`: the workers that the first release had not begun to change, and so the only ones to get an apply.
async fn finishes_and_rolls_back(bed: &Bed, left: &[&str]) -> Result<()> {
    let resume = bed.refit(&format!("resume {IMAGE}"));
    if !left.is_empty() {
        let leases = Api::<Lease>::namespaced(bed.plane.client(), "refit-system");
        wait_until("it has taken over", async || leases.get(names::LEASE).await.is_ok()).await?;
    }
    for worker in WORKERS {
        bed.simulate(worker, &[]).await?;
    }
    resume.ends_with(0).await?;
    assert_eq!(bed.old_nodes().await?, [""; 0]);
    bed.promises.verify().await?;
    let writes = bed.plane.request_log(User::Refit).writes()?;
    let created = writes.iter().filter(|it| it.verb == "create" && it.resource == "pods" && it.succeeded());
    let mut applied: Vec<_> =
        created.filter_map(|it| it.name.strip_prefix("refit-apply-")?.split('-').next()).collect();
    applied.sort_unstable();
    assert_eq!(applied, left);

    bed.refit(&format!("rollback --yes {IMAGE}")).ends_with(0).await?;
    assert_eq!(bed.old_nodes().await?, WORKERS);
    for crd in Api::<CustomResourceDefinition>::all(bed.plane.client()).list(&ListParams::default()).await? {
        assert_eq!(schema_revision_of(&crd), SCHEMA_REVISION, "{}", crd.name_any());
    }
    bed.promises.verify_so_far().await?;
    // The first witness never saw some workers' old version, so a new one looks for what is left behind.
    Promises::watch(&bed.plane, Terms::budget(1)).await?.verify().await
}

#[tokio::test]
async fn a_drain_goes_on() -> Result<()> {
    let bed = released(include_str!("../released/mid-drain.json")).await?;
    BarePod::new("shop", "w3").controlled_by("ReplicaSet").create(&bed.plane.client()).await?;
    finishes_and_rolls_back(&bed, &["w3"]).await?;
    assert!(Api::<Pod>::default_namespaced(bed.plane.client()).get_opt("shop").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn the_report_of_a_running_pod_is_taken() -> Result<()> {
    finishes_and_rolls_back(&released(include_str!("../released/mid-apply.json")).await?, &["w3"]).await
}

#[tokio::test]
async fn a_soak_ends_and_the_other_workers_follow() -> Result<()> {
    finishes_and_rolls_back(&released(include_str!("../released/soaking.json")).await?, &["w2", "w3"]).await
}

#[tokio::test]
async fn a_halted_upgrade_resumes() -> Result<()> {
    finishes_and_rolls_back(&released(include_str!("../released/halted.json")).await?, &["w2", "w3"]).await
}

#[tokio::test]
async fn a_finished_upgrade_stays_finished() -> Result<()> {
    finishes_and_rolls_back(&released(include_str!("../released/finished.json")).await?, &[]).await
}
