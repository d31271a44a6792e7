use super::*;

const EXACT: Baseline<'_> = Baseline { is_exact: true, configured_flags: Vec::new() };
const INEXACT: Baseline<'_> = Baseline { is_exact: false, configured_flags: Vec::new() };

/// As each version's kubeadm wrote it on the test bed.
fn old() -> Value {
    serde_saphyr::from_str(include_str!("kube-apiserver-v1.33.4.yaml")).unwrap()
}

fn new() -> Value {
    serde_saphyr::from_str(include_str!("kube-apiserver-v1.34.3.yaml")).unwrap()
}

fn edited(edit: impl FnOnce(&mut Value)) -> Value {
    let mut pod = old();
    edit(&mut pod["spec"]["containers"][0]);
    pod
}

fn push(list: &mut Value, item: impl Into<Value>) {
    list.as_array_mut().unwrap().push(item.into());
}

fn drop_flag(container: &mut Value, name: &str) {
    container["command"].as_array_mut().unwrap().retain(|word| !word.as_str().unwrap().starts_with(name));
}

/// The loss, and the new pod with its patch, which must then lose nothing.
fn kept(live: &Value) -> (Loss, Value) {
    let lost = loss(live, &old(), &new(), &EXACT).unwrap();
    let mut patched = new();
    let patch: json_patch::Patch = serde_json::from_value(lost.patch.clone()).unwrap();
    json_patch::patch(&mut patched, &patch).unwrap();
    assert_eq!(loss(live, &old(), &patched, &EXACT), None);
    assert_eq!(manifests::image(&patched), manifests::image(&new()));
    (lost, patched)
}

#[test]
fn a_new_versions_defaults_are_no_edits() {
    assert_ne!(
        old()["spec"]["containers"][0]["livenessProbe"],
        new()["spec"]["containers"][0]["livenessProbe"]
    );
    assert_eq!(loss(&old(), &old(), &new(), &EXACT), None);
    // The host's own kubeadm is gone or new already.
    assert_eq!(loss(&old(), &new(), &new(), &INEXACT), None);
    // An earlier attempt has upgraded the manifest.
    assert_eq!(loss(&new(), &old(), &new(), &INEXACT), None);
}

#[test]
fn encryption_at_rest_is_kept_with_its_volume() {
    let mut live = edited(|container| {
        push(&mut container["command"], "--encryption-provider-config=/enc/config.yaml");
        push(&mut container["volumeMounts"], json!({"name": "enc", "mountPath": "/enc"}));
    });
    push(&mut live["spec"]["volumes"], json!({"name": "enc", "hostPath": {"path": "/enc"}}));
    let (lost, _) = kept(&live);
    assert_eq!(lost.settings, ["--encryption-provider-config", "volumeMounts./enc", "volumes.enc"]);
    assert!(!lost.may_hold_secret);
}

#[test]
fn a_changed_flag_takes_the_place_of_kubeadms() {
    let (lost, patched) = kept(&edited(|container| {
        drop_flag(container, "--allow-privileged");
        drop_flag(container, "--enable-admission-plugins");
        push(&mut container["command"], "--enable-admission-plugins");
        push(&mut container["command"], "AlwaysPullImages");
        push(&mut container["command"], "--service-account-issuer=https://second.test");
    }));
    let expected =
        ["the removal of --allow-privileged", "--enable-admission-plugins", "--service-account-issuer"];
    assert_eq!(lost.settings, expected);
    let command = patched["spec"]["containers"][0]["command"].to_string();
    assert!(!command.contains("NodeRestriction") && !command.contains("privileged"), "{command}");
    assert_eq!(command.matches("--service-account-issuer").count(), 2);
}

#[test]
fn a_probe_of_another_type_replaces_kubeadms() {
    let probe = json!({"tcpSocket": {"port": 6443}});
    let (_, patched) = kept(&edited(|container| container["livenessProbe"] = probe.clone()));
    assert_eq!(patched["spec"]["containers"][0]["livenessProbe"], probe);
}

#[test]
fn variables_and_other_containers_count_as_secret() {
    let (lost, _) = kept(&edited(|container| container["env"] = json!([{"name": "A", "value": "hunter2"}])));
    assert_eq!((lost.settings, lost.may_hold_secret), (vec!["env".to_owned()], true));

    let mut live = old();
    push(&mut live["spec"]["containers"], json!({"name": "kms", "command": ["kms", "hunter2"]}));
    let (lost, _) = kept(&live);
    assert_eq!((lost.settings, lost.may_hold_secret), (vec!["containers.kms".to_owned()], true));
}

#[test]
fn a_password_in_a_word_of_its_own_counts_as_secret() {
    let may_hold_secret = |flag: &str| {
        let live = edited(|container| {
            push(&mut container["command"], flag);
            push(&mut container["command"], "hunter2");
        });
        kept(&live).0.may_hold_secret
    };
    assert_eq!(["--discovery-password", "--audit-log-path"].map(may_hold_secret), [true, false]);
}

#[test]
fn a_flag_that_the_cluster_has_yet_to_give_the_host_was_not_removed() {
    let live = edited(|container| drop_flag(container, "--watch-cache"));
    assert_eq!(
        loss(&live, &old(), &new(), &Baseline { is_exact: true, configured_flags: vec!["watch-cache"] }),
        None
    );
}

#[test]
fn the_flags_of_an_etcd_member_that_joined_are_no_edits() {
    let live = edited(|container| push(&mut container["command"], "--initial-cluster-state=existing"));
    assert_eq!(loss(&live, &old(), &new(), &EXACT), None);
}

#[test]
fn no_manifest_causes_a_panic() {
    const MANIFEST: &str = "
metadata: {annotations: {a/b: c}}
spec:
  containers:
  - name: etcd
    command: [etcd, --data-dir, /d, --v=2]
    env: [{name: A, value: b}]
    volumeMounts: [{mountPath: /d, name: d}]
";
    let stock: Value = serde_saphyr::from_str(MANIFEST).unwrap();
    let baseline = Baseline { is_exact: true, configured_flags: Vec::new() };
    crate::fuzz::survives(&[MANIFEST], |text| {
        let Ok(odd) = serde_saphyr::from_str::<Value>(text) else { return };
        let flags = manifests::flags_in(&odd["spec"]["containers"][0]["command"]);
        assert!(
            flags.iter().all(|flag| flag.value().is_none_or(|value| flag.words.concat().contains(value)))
        );
        loss(&odd, &stock, &stock, &baseline);
        assert_eq!(
            (loss(&stock, &stock, &odd, &baseline), loss(&odd, &stock, &odd, &baseline)),
            (None, None)
        );
        loss(&stock, &odd, &odd, &baseline);
    });
}
