use refit_protocol::Step;
use serde_json::{Value, json};

use super::{says, world};
use crate::fixtures::{Host, World, assert_has, budget, pod, with};

fn close_the_other_node(world: &mut World) {
    world.patch("Node", "cp", &json!({"spec": {"taints": [{"key": "cp", "effect": "NoSchedule"}]}}));
}

fn pinned(name: &str) -> Value {
    with(pod(name, "web", "w1"), &json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "w1"}}}))
}

#[test]
fn a_pod_that_has_ended_is_neither_evicted_nor_waited_for() {
    let mut world = world(None, &json!({}));
    let held = json!({"finalizers": ["example.test/held"], "deletionTimestamp": world.now});
    world.patch("Pod", "web-1", &json!({"metadata": held, "status": {"phase": "Failed"}}));
    assert_has(says(&mut world), "Succeeded");
    assert!(world.log.iter().all(|it| !it.starts_with("evict")));
}

#[test]
fn the_clusters_last_dns_server_stays_only_if_no_other_node_can_run_it() {
    for (is_alone, stays) in [(true, vec!["coredns"]), (false, vec![])] {
        let mut world = world(None, &json!({}));
        let dns = json!({"metadata": {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}}});
        world.add("Pod", with(pod("coredns", "coredns", "w1"), &dns));
        if is_alone {
            close_the_other_node(&mut world);
        }
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(world.names("Pod"), stays);
    }
}

#[test]
fn only_a_webhook_that_fails_closed_on_refits_writes_keeps_its_pod() {
    for (policy, resource, stays) in [
        ("Fail", "pods", true),
        ("Fail", "*", true),
        ("Fail", "*/*", true),
        ("Ignore", "pods", false),
        ("Fail", "secrets", false),
    ] {
        let mut world = world(None, &json!({}));
        close_the_other_node(&mut world);
        world.add(
            "Service",
            json!({"metadata": {"namespace": "apps", "name": "hook"}, "spec": {"selector": {"app": "web"}}}),
        );
        let webhook = json!({"failurePolicy": policy, "clientConfig": {"service": {"namespace": "apps", "name": "hook"}},
                             "rules": [{"apiGroups": [""], "operations": ["*"], "resources": [resource]}]});
        world.add(
            "MutatingWebhookConfiguration",
            json!({"metadata": {"name": "hook"}, "webhooks": [webhook]}),
        );
        assert_has(says(&mut world), "Succeeded");
        assert_eq!(!world.names("Pod").is_empty(), stays, "{policy} {resource}");
    }
}

#[test]
fn pods_that_can_move_leave_before_one_that_would_use_up_their_budget() {
    let mut world = world(None, &json!({}));
    world.add("Pod", pinned("web-0"));
    world.add("Budget", budget("web", 1));
    world.settle();
    let evictions: Vec<_> = world.log.iter().filter(|it| it.starts_with("evict")).collect();
    assert_eq!(evictions, ["evict apps/web-1", "evict apps/web-0"]);
}

#[test]
fn a_budget_that_could_never_refill_blocks_before_the_cordon_unless_a_node_may_be_added() {
    for (id, said) in [
        (Value::Null, "Blocked: cannot be drained: pod apps/web-1 is on the only node that suits it"),
        (json!("aws:///i"), "Succeeded"),
    ] {
        let mut world = world(None, &json!({}));
        close_the_other_node(&mut world);
        world.patch("Node", "w1", &json!({"spec": {"providerID": id}}));
        world.add("Pod", pod("cluster-autoscaler-1", "autoscaler", "cp"));
        world.add("Pod", pod("web-2", "web", "w1"));
        world.add("Budget", budget("web", 1));
        assert_has(says(&mut world), said);
        assert_eq!(world.most_down, usize::from(!id.is_null()));
    }
}

#[test]
fn a_pod_that_heeds_no_cordon_is_evicted_although_it_is_from_the_drains_first_second() {
    let mut world = world(None, &json!({}));
    let tolerant = json!({"metadata": {"creationTimestamp": world.now}, "spec": {"tolerations": [{"operator": "Exists"}]}});
    world.patch("Pod", "web-1", &tolerant);
    assert_has(says(world.settle().wait_minutes(1)), "Succeeded");
    assert!(world.log.iter().any(|it| it.starts_with("evict")), "{:?}", world.log);
}

#[test]
fn the_last_replicas_leave_one_at_a_time_but_not_for_ever() {
    let mut world = world(None, &json!({}));
    world.add("Pod", pod("web-2", "web", "w1"));
    world.add(
        "ReplicaSet",
        json!({"metadata": {"namespace": "apps", "name": "web"}, "spec": {"replicas": 2}}),
    );
    assert_has(
        says(world.settle().wait_minutes(1)),
        "pod apps/web-2 is among its workload's last Ready replicas",
    );
    assert!(world.wait_minutes(1).names("Pod").is_empty());
}

#[test]
fn volumes_are_waited_for_up_to_a_limit() {
    let mut world = world(None, &json!({}));
    world.patch(
        "Node",
        "w1",
        &json!({"status": {"volumesAttached": [{"name": "kubernetes.io/csi/disk^1"}]}}),
    );
    assert_eq!(says(world.settle().wait_minutes(4)), "Draining: waiting for volumes to detach: disk^1");
    assert_has(says(world.wait_minutes(1)), "Succeeded");
    assert_has(
        world.get("NodeUpdate", "w1")["status"]["warnings"].to_string(),
        "volumes still attached: disk^1",
    );
}

#[test]
fn a_reboot_waits_until_the_budget_can_spare_a_pod_that_stays() {
    let drain = json!({"skipPods": {"matchLabels": {"app": "web"}}});
    let mut world = world(None, &json!({"procedure": {"reboot": true, "drain": drain}}));
    world.add("Budget", budget("web", 0));
    assert_has(
        says(&mut world),
        "Draining: waiting to reboot: pod apps/web-1 is under the PodDisruptionBudget web",
    );
    assert!(world.applied().is_empty());
    world.patch("Budget", "web", &budget("web", 1));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_node_that_cannot_be_drained_again_is_not_rebooted_and_says_so() {
    let mut world = world(Some(Host::Hangs(Step::Apply)), &json!({"procedure": {"reboot": true}}));
    world
        .settle()
        .add("Pod", with(pod("bare", "bare", "w1"), &json!({"metadata": {"ownerReferences": null}})));
    world.hosts.clear();
    assert_has(
        says(&mut world),
        "Failed: it runs v1.34.3, but was not rebooted: cannot be drained: pod apps/bare",
    );
    assert!(world.requests.iter().all(|it| it.step != Step::Reboot) && world.cordoned().is_empty());
}

#[test]
fn a_rule_covers_pods_by_their_namespaces_labels() {
    for (team, stays) in [("storage", true), ("shop", false)] {
        let rule = json!({"behavior": "Skip", "namespaceSelector": {"matchLabels": {"team": "storage"}}});
        let mut world = world(None, &json!({"procedure": {"drain": {"rules": [rule]}}}));
        world.add("Namespace", json!({"metadata": {"name": "apps", "labels": {"team": team}}}));
        assert_eq!(!world.settle().names("Pod").is_empty(), stays);
    }
}

#[test]
fn cluster_apis_label_counts_only_on_a_machines_node() {
    for (machine, stays) in [(json!("m"), true), (Value::Null, false)] {
        let mut world = world(None, &json!({}));
        world.annotate("Node", "w1", &json!({"cluster.x-k8s.io/machine": machine}));
        world.patch("Pod", "web-1", &json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "Skip"}}}));
        assert_eq!(!world.settle().names("Pod").is_empty(), stays);
    }
}

#[test]
fn a_jobs_pod_under_a_budget_that_allows_nothing_is_waited_for() {
    let mut world = world(None, &json!({}));
    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "web", "controller": true}]);
    world.patch("Pod", "web-1", &json!({"metadata": {"ownerReferences": owner}}));
    world.add("Budget", with(budget("web", 0), &json!({"status": {"desiredHealthy": 3}})));
    assert_has(says(&mut world), "Draining");
    world.patch("Pod", "web-1", &json!({"status": {"phase": "Succeeded"}}));
    assert_has(says(&mut world), "Succeeded");
}

#[test]
fn a_local_volume_pins_under_its_drivers_own_label_even_where_nodes_may_be_added() {
    let mut world = world(None, &json!({}));
    world.patch(
        "Node",
        "w1",
        &json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "m"}}, "spec": {"providerID": "p"}}),
    );
    let term = json!({"matchExpressions": [{"key": "topology.topolvm.io/node", "operator": "In", "values": ["w1"]}]});
    let affinity = json!({"required": {"nodeSelectorTerms": [term]}});
    world.add("PersistentVolume", json!({"metadata": {"name": "disk"}, "spec": {"nodeAffinity": affinity}}));
    world.add(
        "PersistentVolumeClaim",
        json!({"metadata": {"namespace": "apps", "name": "data"}, "spec": {"volumeName": "disk"}}),
    );
    let uses = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    world.patch("Pod", "web-1", &uses);
    world.add("Pod", with(pod("web-2", "web", "w1"), &uses));
    world.add("Budget", budget("web", 1));
    assert_has(
        says(&mut world),
        "Blocked: cannot be drained: pod apps/web-1 is tied to the node by the local volume disk",
    );
}
