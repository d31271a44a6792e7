use refit_api::SCHEMA_REVISION;
use refit_runtime::{Cached, Identity, Key, Shard};
use serde_json::{Value, json};

use super::*;
use crate::args::Controllers::{self, AsoPools, ClusterApi, EksAnywhere, Karpenter, ScaleSetPools, Upgrade};
use crate::doctor::Level;
use crate::doctor::facts::{AzureTrial, Definition, ImageTraces, Object, Read};
use crate::doctor::manager::Manager;
use crate::leases::{Leader, LeaseScope, Role};

/// With every CRD that they need.
fn facts(controllers: &[Controllers]) -> Facts {
    let served = || ["v1", "v1beta1", "v1alpha1"].map(String::from).into();
    let current =
        |name| (name, Definition { served: served(), revision: SCHEMA_REVISION, established: true });
    Facts {
        namespace: "refit-system".into(),
        controllers: controllers.into(),
        crds: read(crd_names(controllers).into_iter().map(current).collect()),
        ..Facts::default()
    }
}

fn read<T>(value: T) -> Read<T> {
    Read(Ok(value))
}

fn object(key: &str, value: Value) -> Cached<Object> {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    Cached {
        id: Identity { key: Key::new(namespace, name), ..Identity::default() },
        view: serde_json::from_value(value).unwrap(),
    }
}

fn manager(provider: &str, arguments: &str) -> Manager {
    Manager {
        key: Key::new("refit-system", provider),
        provider: Some(provider.into()),
        is_refit: provider == "refit",
        wanted: 1,
        available: 1,
        arguments: refit_pools::capz::Arguments(arguments.split(' ').map(String::from).collect()),
        ..Manager::default()
    }
}

/// Each of the check's findings, in order, has the level and the words.
#[track_caller]
fn finds(facts: &Facts, check: &str, expected: &[(Level, &str)]) {
    let found: Vec<_> = all(facts).into_iter().filter(|it| it.check == check).collect();
    let agrees = |(it, (level, words)): (&Finding, &(Level, &str))| {
        it.level == *level && it.message.contains(words) && it.fix.is_some() == (*level != Level::Ok)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:#?}");
}

const FINE: &[(Level, &str)] = &[(Level::Ok, "")];

#[test]
fn what_cannot_be_read_never_passes() {
    let facts = Facts { managers: Read(Err("forbidden".into())), ..facts(&[ClusterApi, AsoPools]) };
    for check in ["operator", "feature-gates", "upstream", "capz-gates"] {
        finds(&facts, check, &[(Level::Warning, "not checked: forbidden")]);
    }
    finds(&facts, "crds", FINE);
}

#[test]
fn crds_are_judged_by_revision_and_by_served_version() {
    let with = |name: &str, change: fn(&mut Definition)| {
        let mut facts = Facts { managers: read(vec![manager("refit", "run")]), ..facts(&[ClusterApi]) };
        change(facts.crds.0.as_mut().unwrap().get_mut(name).unwrap());
        facts
    };
    finds(&with("nodeupdates.refit.dev", |it| it.revision -= 1), "crds", &[(Level::Failure, "older")]);
    finds(&with("nodeupdates.refit.dev", |it| it.revision += 1), "crds", &[(Level::Warning, "newer")]);
    finds(
        &with("nodeupdates.refit.dev", |it| it.established = false),
        "crds",
        &[(Level::Failure, "not accepted")],
    );
    let future = with("machines.cluster.x-k8s.io", |it| it.served = vec!["v2".into()]);
    finds(&future, "other-crds", &[(Level::Failure, "served as v2, and Refit reads v1beta2 and v1beta1")]);
}

#[test]
fn an_image_should_stay_the_same_match_this_release_and_be_pullable() {
    let with = |image: &str, pull_failure: Option<&str>| Facts {
        agent_image: Some(image.into()),
        image: read(ImageTraces { nodes_that_have_it: 1, pull_failure: pull_failure.map(String::from) }),
        ..facts(&[Upgrade])
    };
    let current = concat!("registry.test:5000/refit:v", env!("CARGO_PKG_VERSION"));
    for image in [current, "refit:dev", "refit@sha256:00"] {
        finds(&with(image, None), "agent-image", FINE);
    }
    finds(&with("registry.test:5000/refit", None), "agent-image", &[(Level::Warning, "can change"), FINE[0]]);
    finds(
        &with("refit:99.0.0", None),
        "agent-image",
        &[(Level::Warning, "seems to be Refit 99.0.0"), FINE[0]],
    );
    finds(&with(current, Some("not found")), "agent-image", &[(Level::Failure, "not found")]);
}

#[test]
fn a_gate_is_read_as_go_reads_it() {
    let with =
        |arguments| Facts { managers: read(vec![manager("cluster-api", arguments)]), ..facts(&[ClusterApi]) };
    finds(
        &with("--feature-gates RuntimeSDK=true --feature-gates=A=false,InPlaceUpdates=True"),
        "feature-gates",
        FINE,
    );
    let undone = with("--feature-gates=InPlaceUpdates=true,RuntimeSDK=true,InPlaceUpdates=false");
    finds(&undone, "feature-gates", &[(Level::Failure, "lacks InPlaceUpdates, so")]);
}

#[test]
fn rollouts_that_replace_machines_are_named_in_both_api_versions() {
    let surge = |surge: Value| json!({"rollingUpdate": {"maxSurge": surge}});
    let facts = Facts {
        machine_deployments: read(vec![
            object("a/default", json!({})),
            object("a/new", json!({"spec": {"rollout": {"strategy": surge(json!(0))}}})),
            object("a/old", json!({"spec": {"strategy": surge(json!("0%"))}})),
            object("a/manual", json!({"spec": {"strategy": {"type": "OnDelete"}}})),
        ]),
        control_planes: read(vec![
            object("a/single", json!({})),
            object("a/surging", json!({"spec": {"replicas": 3, "rolloutStrategy": surge(json!(1))}})),
            object("a/fine", json!({"spec": {"replicas": 3, "rollout": {"strategy": surge(json!(0))}}})),
        ]),
        ..facts(&[ClusterApi])
    };
    let messages: Vec<_> = cluster_api::rollouts(&facts).unwrap().into_iter().map(|it| it.message).collect();
    let named: Vec<_> = messages.iter().map(|it| it.rsplit(": ").next().unwrap()).collect();
    assert_eq!(named, ["a/manual", "a/default", "a/single", "a/surging"]);
}

#[test]
fn an_extension_must_be_reachable_and_alone_in_each_namespace() {
    let config = |name: &str, selector: Value, discovered: &str| {
        let spec = json!({"clientConfig": {"service": {"namespace": name, "name": "refit-hooks"}}, "namespaceSelector": selector});
        let conditions = [json!({"type": "Discovered", "status": discovered, "message": "bad certificate"})];
        object(
            name,
            json!({"spec": spec, "status": {"conditions": conditions, "handlers": [{"requestHook": {"hook": "UpdateMachine"}}]}}),
        )
    };
    let with = |extensions: &[_]| Facts {
        extensions: read(extensions.to_vec()),
        namespaces: read(vec![object("prod", json!({}))]),
        clusters: read(vec![object("prod/a", json!({}))]),
        served: read(vec!["refit-hooks".into()]),
        ..facts(&[ClusterApi])
    };
    let good = || config("refit-system", json!({}), "True");
    finds(&with(&[good()]), "extension", FINE);
    finds(&with(&[]), "extension", &[(Level::Warning, "no ExtensionConfig leads")]);
    finds(
        &Facts { served: Read::default(), ..with(&[good()]) },
        "extension",
        &[(Level::Failure, "no ready endpoint")],
    );
    finds(
        &with(&[config("refit-system", json!({}), "False")]),
        "extension",
        &[(Level::Failure, "bad certificate")],
    );
    finds(
        &with(&[good(), config("other", json!({}), "True")]),
        "extension",
        &[(Level::Failure, "allows one")],
    );
    for selector in [Value::Null, json!({"matchLabels": {"a": "b"}})] {
        let expected = [(Level::Failure, "selects no namespace"), (Level::Warning, "selects prod")];
        finds(&with(&[config("refit-system", selector, "True")]), "extension", &expected);
    }
}

#[test]
fn capz_must_stop_without_leaving_its_other_kinds_behind() {
    let with = |capz: &str, refit: &str| Facts {
        managers: read(vec![
            manager("infrastructure-azure", capz),
            manager("refit", &format!("--controllers=scale-set-pools {refit}")),
        ]),
        capz_objects: read([("AzureManagedMachinePool", 2), ("AzureMachinePool", 1)].into()),
        webhooks: read(vec![
            "azuremachinepoolmachine.kb.io".into(),
            "validation.azuremachine.example".into(),
        ]),
        ..facts(&[ScaleSetPools])
    };
    for (capz, refit) in [
        ("", ""),
        ("--watch-filter=a", ""),
        ("", "--watch-filter=b"),
        ("--watch-filter=a", "--watch-filter=a"),
        ("--watch-filter=a", "--watch-filter b"),
    ] {
        finds(&with(capz, refit), "upstream", &[(Level::Failure, "still runs AzureMachinePool")]);
        finds(&with(capz, refit), "capz-gates", &[(Level::Warning, "also stop 2 AzureManagedMachinePools")]);
    }
    for check in ["upstream", "capz-gates"] {
        finds(&with("--namespace=a", ""), check, FINE);
    }
    let off = with("--feature-gates=MachinePool=false", "");
    finds(&off, "upstream", FINE);
    let expected = [
        (Level::Failure, "nothing runs 2 AzureManaged"),
        (Level::Failure, "writes: azuremachinepoolmachine.kb.io"),
    ];
    finds(&off, "capz-gates", &expected);
    let flexible =
        Facts { flexible_pools: 1, capz_objects: Read::default(), webhooks: Read::default(), ..off };
    finds(&flexible, "capz-gates", &[(Level::Warning, "enableVmssFlexNodes")]);
}

#[test]
fn eks_anywhere_and_karpenter_are_noticed() {
    let anywhere =
        Facts { managers: read(vec![manager("eksa-controller-manager", "")]), ..facts(&[EksAnywhere]) };
    finds(&anywhere, "upstream", &[(Level::Warning, "would fight eks-anywhere")]);
    let beside = || Facts { karpenter_is_leading: read(true), ..facts(&[Karpenter]) };
    finds(&beside(), "upstream", &[]);
    finds(
        &Facts { karpenter_owns_classes: true, ..beside() },
        "upstream",
        &[(Level::Warning, "Karpenter holds")],
    );
}

#[test]
fn an_operator_needs_its_own_credential_and_an_identity_its_parts() {
    let secret = json!({"type": "ServicePrincipal", "clientSecret": {"name": "s"}, "allowedNamespaces": {}});
    let facts = Facts {
        managers: read(vec![manager("refit", "--controllers karpenter,scale-set-pools")]),
        azure: AzureTrial::Unconfigured("set CLUSTER_NAME".into()),
        identities: read(vec![
            object("a/i", json!({"spec": secret})),
            object("a/w", json!({"spec": {"type": "WorkloadIdentity"}})),
        ]),
        missing_secrets: read(vec!["a/s".into()]),
        ..facts(&[Karpenter, ScaleSetPools])
    };
    finds(
        &facts,
        "azure",
        &[(Level::Failure, "has no Azure credential"), (Level::Warning, "no sign-in was tried")],
    );
    let expected = [
        (Level::Failure, "Secret a/s"),
        (Level::Warning, "no allowedNamespaces"),
        (Level::Warning, "federated token"),
    ];
    finds(&facts, "azure-identities", &expected);
}

#[test]
fn a_cluster_needs_exactly_one_instance() {
    let leader = |namespace: &str, trigger: Controllers, watched: Option<&str>| {
        let scope =
            LeaseScope::new(trigger, Shard { namespace: watched.map(String::from), ..Shard::default() });
        Leader {
            namespace: namespace.into(),
            lease: scope.lease(),
            holder: "a".into(),
            role: Some(Role::Operator),
            triggers: trigger.trigger().into_iter().collect(),
            scope,
        }
    };
    let with = |leaders: &[Leader]| Facts {
        leaders: read(leaders.to_vec()),
        clusters: read(vec![object("a/c", json!({})), object("b/c", json!({}))]),
        ..facts(&[ClusterApi])
    };
    let [a, b, whole] = [Some("a"), Some("b"), None].map(|watched| leader("x", ClusterApi, watched));
    finds(&with(&[a.clone(), b, leader("x", Upgrade, None)]), "shares", FINE);
    finds(
        &with(std::slice::from_ref(&a)),
        "shares",
        &[(Level::Warning, "no instance runs cluster-api for b/c")],
    );
    finds(&with(&[a, whole]), "shares", &[(Level::Failure, "all cover a/c")]);
    let twice = [leader("x", Upgrade, None), leader("y", Upgrade, None)];
    finds(&with(&twice), "shares", &[(Level::Failure, "x/refit and y/refit overlap")]);
}

fn with_kubelets(server: &str, kubelets: &[&str]) -> Facts {
    let node = |(number, version): (usize, &&str)| {
        let status = json!({"nodeInfo": {"kubeletVersion": version}, "conditions": [{"type": "Ready", "status": "True"}]});
        Cached {
            id: Identity { key: Key::unscoped(format!("w{number}")), ..Identity::default() },
            view: serde_json::from_value(json!({"status": status})).unwrap(),
        }
    };
    let nodes = std::sync::Arc::new(kubelets.iter().enumerate().map(node).collect());
    Facts { server: server.parse().ok(), nodes: read(nodes), ..facts(&[Upgrade]) }
}

#[test]
fn kubelets_that_break_the_skew_rules_are_named() {
    finds(&with_kubelets("v1.33.4", &["v1.30.0", "v1.33.9"]), "skew", FINE);
    let broken = with_kubelets("v1.33.4", &["v1.29.9", "v1.34.0"]);
    finds(&broken, "skew", &[(Level::Failure, "w1 (v1.34.0)"), (Level::Failure, "w0 (v1.29.9)")]);
}

#[test]
fn a_wrong_clock_is_named_and_a_dead_node_is_not_taken_for_one() {
    let seconds = jiff::SignedDuration::from_secs;
    let with = |own, leads: &[i64]| Facts {
        clock_lead: Some(seconds(own)),
        renewals: read(
            leads.iter().enumerate().map(|(number, &lead)| (format!("w{number}"), seconds(lead))).collect(),
        ),
        ..with_kubelets("v1.33.4", &["v1.33.4"; 2])
    };
    finds(&with(2, &[-45, 1, -9000]), "clocks", FINE);
    let expected =
        [(Level::Warning, "clock is 1h behind"), (Level::Warning, "w0 (5m behind) and w1 (1m ahead)")];
    finds(&with(-3600, &[-300, 60]), "clocks", &expected);
}
