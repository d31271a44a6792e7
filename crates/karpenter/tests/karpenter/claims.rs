//! In-place updates, which a hash that differs sets off.

use anyhow::Result;
use kube::api::DeleteParams;
use refit_karpenter::Recipe;
use refit_sandbox::azure::{Effect, Fault, Request, SUBSCRIPTION, group_id};
use refit_sandbox::karpenter::{CLUSTER, Instance, Launch, identity};
use refit_sandbox::wait_until;
use serde_json::{Value, json};

use crate::scene::{Scene, patch, patch_status, with_identities, with_tags};

fn only_write(scene: &Scene<'_>) -> Request {
    assert_eq!(scene.writes().len(), 1, "{:?}", scene.writes());
    scene.azure().requests().into_iter().find(Request::is_write).unwrap()
}

pub async fn only_what_is_missing_is_sent_and_the_hash_follows(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_identities(&["kubelet", "logs"]);
    scene.want(&goal).await?;
    let karpenter = &scene.karpenter;
    let lacking = karpenter.launch("lacking", &with_identities(&["kubelet", "theirs"])).await?;
    karpenter.azure.edit(&lacking.vm, |vm| vm["identity"]["type"] = json!("SystemAssigned, UserAssigned"))?;
    patch(
        &karpenter.claims,
        "lacking",
        json!({"metadata": {"annotations": {"theirs": "kept"}}, "future": 1}),
    )
    .await?;
    patch_status(&karpenter.claims, "lacking", json!({"imageID": "kept", "future": 2})).await?;
    karpenter.create_claim("complete", json!({})).await?;
    karpenter
        .report("complete", &karpenter.create_instance("complete", &goal)?.vm.to_uppercase(), true)
        .await?;
    let before = scene.claim("lacking").await?;

    scene.start().await?;
    scene.until_hash("lacking", &goal.hash()).await?;
    scene.until_hash("complete", &goal.hash()).await?;
    let write = only_write(scene);
    let change =
        json!({"type": "SystemAssigned, UserAssigned", "userAssignedIdentities": {identity("logs"): {}}});
    assert_eq!((write.body, write.if_match.is_some()), (json!({"identity": change}), true));
    assert_eq!(scene.karpenter.identities_of(&lacking.vm), ["kubelet", "logs", "theirs"]);
    assert_eq!(
        scene.until_event("lacking", "UpdatedInPlace").await?,
        "corrected: VM aks-lacking lacks identity logs"
    );

    let after = scene.claim("lacking").await?;
    for kept in ["/spec", "/status", "/future", "/metadata/labels", "/metadata/annotations/theirs"] {
        assert_eq!(after.pointer(kept), before.pointer(kept), "{kept}");
    }
    scene.verify_at_rest().await
}

pub async fn a_claim_is_taken_up_as_it_gets_an_instance_and_registers(scene: &mut Scene<'_>) -> Result<()> {
    let goal = Launch { identities: vec!["logs"], tags: vec![("team", "red")] };
    scene.want(&goal).await?;
    // So that only the claim's own changes can wake it.
    scene.options.audit_interval = std::time::Duration::from_hours(1);
    scene.karpenter.launch("going", &Launch::default()).await?;
    patch(
        &scene.karpenter.claims,
        "going",
        json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}),
    )
    .await?;
    scene.karpenter.claims.delete("going", &DeleteParams::default()).await?;
    scene.karpenter.create_claim("new", json!({})).await?;
    scene.start().await?;
    wait_until("the audit is over", async || {
        scene.azure().requests().iter().any(|it| it.path.ends_with("/disks"))
    })
    .await?;

    let instance = scene.karpenter.create_instance("new", &Launch::default())?;
    scene.karpenter.report("new", &instance.vm, false).await?;
    // Its watch has shown that claim by the time it shows this one.
    scene.karpenter.launch("later", &Launch::default()).await?;
    scene.until_hash("later", &goal.hash()).await?;
    assert!(scene.writes().iter().all(|write| !write.ends_with("aks-new")), "a write could meet the launch");
    assert_eq!(scene.hash_of("new").await?, Value::Null);

    scene.karpenter.report("new", &instance.vm, true).await?;
    scene.until_hash("new", &goal.hash()).await?;
    assert_eq!(scene.karpenter.tags_of(&instance.disk), goal.all_tags());
    assert_eq!(scene.karpenter.identities_of(&instance.vm), ["logs"]);
    assert!(scene.azure().requests().iter().all(|request| !request.path.contains("going")));
    Ok(())
}

pub async fn tags_follow_the_class_on_every_resource(scene: &mut Scene<'_>) -> Result<()> {
    let first = with_tags(&[("team", "red"), ("old", "1")]);
    scene.want(&first).await?;
    scene.set("PROVISION_MODE", "bootstrappingclient");
    let Instance { vm, nic, disk, billing_extension } = scene.karpenter.launch("a", &first).await?;
    let script = format!("{vm}/extensions/cse-agent-karpenter");
    scene.azure().put(&script, json!({"tags": first.all_tags()}))?;
    let resources = [nic, disk, billing_extension, script, vm];
    for resource in &resources {
        scene.azure().edit(resource, |resource| resource["tags"]["backup"] = json!("daily"))?;
    }
    let lean = scene.karpenter.launch("lean", &first).await?;
    scene.azure().remove(&lean.disk);
    scene.azure().remove(&lean.billing_extension);
    scene.start().await?;
    scene.verify_at_rest().await?;

    patch(&scene.karpenter.classes, "default", json!({"spec": {"tags": {"team": "blue", "old": null}}}))
        .await?;
    let second = with_tags(&[("team", "blue")]);
    scene.until_hash("a", &second.hash()).await?;
    scene.until_hash("lean", &second.hash()).await?;
    for resource in &resources {
        assert_eq!(
            scene.karpenter.tags_of(resource),
            with_tags(&[("team", "blue"), ("backup", "daily")]).all_tags()
        );
    }
    assert_eq!(scene.karpenter.tags_of(&lean.nic), second.all_tags());
    let mut writes = scene.writes();
    writes.retain(|write| !write.ends_with("lean"));
    // A part takes one request to lose a tag, and one to gain another.
    writes.dedup();
    let order = [
        "networkInterfaces/aks-a",
        "disks/aks-a",
        "extensions/computeAksLinuxBilling",
        "extensions/cse-agent-karpenter",
        "virtualMachines/aks-a",
    ];
    assert_eq!(writes, order.map(|resource| format!("PATCH {resource}")));
    scene.verify_at_rest().await
}

pub async fn an_identity_is_removed_only_on_request_and_only_if_refit_added_it(
    scene: &mut Scene<'_>,
) -> Result<()> {
    let both = with_identities(&["kubelet", "logs"]);
    scene.want(&both).await?;
    let vm = scene.karpenter.launch("a", &with_identities(&["kubelet"])).await?.vm;
    scene.start().await?;
    scene.until_hash("a", &both.hash()).await?;

    scene.set("NODE_IDENTITIES", "");
    scene.start().await?;
    scene.until_hash("a", &Launch::default().hash()).await?;
    assert_eq!(scene.karpenter.identities_of(&vm), ["kubelet", "logs"]);

    scene.options.remove_identities = true;
    scene.start().await?;
    wait_until("logs is removed", async || scene.karpenter.identities_of(&vm) == ["kubelet"]).await?;
    let record = async || {
        scene.claim("a").await.unwrap()["metadata"]["annotations"]["refit.dev/added-identities"].take()
    };
    wait_until("its record is too", async || record().await.is_null()).await?;
    scene.verify_at_rest().await
}

pub async fn a_machine_is_put_back_whole_with_its_etag(scene: &mut Scene<'_>) -> Result<()> {
    scene.want(&Launch { identities: vec!["logs"], tags: vec![("team", "red")] }).await?;
    scene.set("ARM_RESOURCE_GROUP", "aks");
    scene.set("AKS_MACHINES_POOL_NAME", "pool");
    let machine = format!(
        "{}/providers/Microsoft.ContainerService/managedClusters/{CLUSTER}/agentPools/pool/machines/m",
        group_id("aks")
    );
    let hardware = json!({"vmSize": "Standard_D2s_v3"});
    scene
        .azure()
        .put(&machine, json!({"properties": {"hardware": hardware, "localDNSProfile": {"mode": "Required"}, "tags": {"backup": "daily"}}}))?;
    scene
        .karpenter
        .create_claim("a", json!({"karpenter.azure.com/aks-machine-resource-id": machine}))
        .await?;
    scene.karpenter.report("a", &Instance::of("a").vm, true).await?;

    scene.start().await?;
    scene.until_hash("a", &with_tags(&[("team", "red")]).hash()).await?;
    assert_eq!(scene.azure().get(&machine).unwrap()["properties"]["localDNSProfile"]["mode"], "Required");
    let write = only_write(scene);
    assert_eq!((&*write.method, write.if_match.is_some()), ("PUT", true));
    let tags =
        with_tags(&[("team", "red"), ("backup", "daily"), ("karpenter.azure.com_aksmachine_nodeclaim", "a")]);
    let properties = || scene.azure().get(&machine).unwrap()["properties"].take();
    assert_eq!((&properties()["tags"], &properties()["hardware"]), (&tags.all_tags(), &hardware));

    scene.azure().edit(&machine, |machine| machine["properties"]["tags"]["team"] = json!("blue"))?;
    wait_until("the audit repairs the machine", async || properties()["tags"]["team"] == "red").await?;
    scene.verify_at_rest().await
}

pub async fn each_recipe_writes_its_own_goal_and_hash(scene: &mut Scene<'_>) -> Result<()> {
    scene.want(&Launch::default()).await?;
    scene.set("ADDITIONAL_TAGS", "a/b=x");
    let vm = scene.karpenter.launch("a", &Launch::default()).await?.vm;
    scene.azure().edit(&vm, |vm| vm["tags"] = json!({}))?;

    scene.options.recipe = Recipe::Identities;
    scene.start().await?;
    scene.until_hash("a", "1415952421").await?;
    assert_eq!(scene.karpenter.tags_of(&vm), json!({}));

    scene.options.recipe = Recipe::V1_6;
    scene.start().await?;
    // FNV-1a of `{"tags":{"a/b":"x"}}`.
    scene.until_hash("a", "373302212").await?;
    let tags =
        json!({"a_b": "x", "karpenter.azure.com_cluster": CLUSTER, "karpenter.sh_nodepool": "general"});
    assert_eq!(scene.karpenter.tags_of(&vm), tags);
    Ok(())
}

pub async fn a_failure_leaves_the_hash_alone_and_stalls_no_other_claim(scene: &mut Scene<'_>) -> Result<()> {
    let (old, goal) = (Launch::default(), with_identities(&["logs"]));
    scene.want(&goal).await?;
    let half_done =
        Effect::FailOperation { code: "InternalError".into(), message: String::new(), keeps_change: true };
    let troubles = [
        ("refused", "PATCH", Effect::refuse(403, "LinkedAuthorizationFailed")),
        ("failed", "PATCH", Effect::fail_operation("InternalError")),
        ("half-done", "PATCH", half_done),
        ("throttled", "PATCH", Effect::Throttle { seconds: 1 }),
        ("unreadable", "GET", Effect::refuse(500, "InternalError")),
        ("silent", "GET", Effect::HoldRequest),
        ("slow", "PATCH", Effect::HoldOperation),
    ];
    let mut faults = Vec::new();
    for (claim, method, effect) in troubles {
        scene.karpenter.launch(claim, &old).await?;
        faults.push((claim, scene.azure().inject(Fault::new(method, &format!("/aks-{claim}?"), effect))));
    }
    scene.start().await?;
    wait_until("every fault has struck", async || faults.iter().all(|(_, fault)| fault.hits() > 0)).await?;
    scene.karpenter.launch("healthy", &old).await?;
    scene.until_hash("healthy", &goal.hash()).await?;
    assert!(scene.until_event("refused", "WriteFailed").await?.contains("403 (LinkedAuthorizationFailed)"));
    wait_until("the half-done update is sent again", async || faults[2].1.hits() > 1).await?;
    for (claim, _) in &faults {
        assert_eq!(scene.hash_of(claim).await?, old.hash(), "{claim}");
    }

    for (_, fault) in &faults {
        fault.lift();
    }
    for (claim, _) in &faults {
        scene.until_hash(claim, &goal.hash()).await?;
        assert_eq!(scene.karpenter.identities_of(&Instance::of(claim).vm), ["logs"]);
    }
    Ok(())
}

pub async fn a_claim_that_cannot_be_served_says_why_once(scene: &mut Scene<'_>) -> Result<()> {
    scene.set("NODE_IDENTITIES", identity("logs"));
    let missing = scene.karpenter.launch("missing", &Launch::default()).await?;
    scene.azure().remove(&missing.vm);
    let namesake = scene.karpenter.launch("foreign", &Launch::default()).await?;
    scene.karpenter.report("foreign", &namesake.vm.replace(SUBSCRIPTION, "another"), true).await?;
    scene.start().await?;
    assert!(
        scene.until_event("missing", "NotUpdated").await?.ends_with("AKSNodeClass default does not exist")
    );

    scene.karpenter.create_class("default", json!({})).await?;
    assert_eq!(scene.until_event("missing", "InstanceNotFound").await?, "VM aks-missing does not exist");
    scene.until_logged("is outside /subscriptions/").await?;
    scene.after_audits().await?;
    let mut requests = scene.azure().requests();
    requests.retain(|request| request.path.contains("/aks-"));
    assert!(matches!(&requests[..], [only] if only.status == 404), "{requests:#?}");
    assert_eq!(scene.log().matches("VM aks-missing does not exist").count(), 1);
    Ok(())
}

pub async fn a_restart_waits_for_the_operation_under_way(scene: &mut Scene<'_>) -> Result<()> {
    let goal = with_identities(&["logs"]);
    scene.want(&goal).await?;
    scene.karpenter.launch("a", &Launch::default()).await?;
    let held = scene.azure().inject(Fault::new("PATCH", "/aks-a?", Effect::HoldOperation));
    scene.start().await?;
    wait_until("the update has begun", async || held.hits() == 1).await?;

    scene.start().await?;
    scene.after_audits().await?;
    assert_eq!(scene.hash_of("a").await?, Launch::default().hash());
    held.lift();
    scene.until_hash("a", &goal.hash()).await?;
    assert_eq!(scene.writes(), ["PATCH virtualMachines/aks-a"]);
    let record = scene.claim("a").await?["metadata"]["annotations"]["refit.dev/added-identities"].take();
    assert_eq!(record, json!([identity("logs")]).to_string());
    Ok(())
}
