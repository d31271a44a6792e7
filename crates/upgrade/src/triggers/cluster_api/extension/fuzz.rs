//! Damaged and oversized bodies.

use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::{API_VERSION, Hook, can_update};
use crate::fixtures::fuzz::{assert_fit_to_show, config};
use crate::fixtures::{NEW, OLD, assert_has};

/// It serves both hooks that ask what Refit can do.
fn request(hook: Hook) -> Value {
    let side = |version| {
        let [machine, host, bootstrap] = [
            json!({"version": version}),
            json!({"size": 1}),
            json!({"clusterConfiguration": {"featureGates": {}}}),
        ];
        let template = |spec| json!({"spec": {"template": {"spec": spec}}});
        match hook {
            Hook::CanUpdateMachine => json!({
                "machine": {"metadata": {"name": "m"}, "spec": machine},
                "infrastructureMachine": {"spec": host},
                "bootstrapConfig": {"kind": "KubeadmConfig", "spec": bootstrap},
            }),
            _ => json!({
                "machineSet": template(machine),
                "infrastructureMachineTemplate": template(host),
                "bootstrapConfigTemplate": template(bootstrap),
            }),
        }
    };
    json!({"apiVersion": API_VERSION, "kind": format!("{hook:?}Request"), "current": side(OLD), "desired": side(NEW)})
}

fn response(hook: Hook, body: &[u8]) -> Value {
    let claim = if hook == Hook::CanUpdateMachine { can_update::machine } else { can_update::machine_set };
    hook.response(hook.read(body).and_then(|request| claim(&request)))
}

proptest! {
    #![proptest_config(config(256))]

    #[test]
    fn any_body_gets_a_patch_or_a_short_reason(
        (hook, body) in prop_oneof![Just(Hook::CanUpdateMachine), Just(Hook::CanUpdateMachineSet)]
            .prop_flat_map(|hook| (Just(hook), prop_oneof![1 => Just(request(hook)), 7 => refit_model::odd::json(request(hook))])),
    ) {
        let response = response(hook, body.to_string().as_bytes());
        let has_patch = response["machinePatch"].is_object() || response["machineSetPatch"].is_object();
        prop_assert_ne!(has_patch, response["message"].is_string());
        assert_fit_to_show(response["message"].as_str().unwrap_or_default(), 1100);
    }
}

#[test]
fn many_fields_below_a_long_name_take_little_memory() {
    let (hook, fields) = (Hook::CanUpdateMachine, (0..5000).map(|it| (it.to_string(), json!(1))));
    let mut body = request(hook);
    body["desired"]["infrastructureMachine"]["spec"]["x".repeat(10_000)] =
        fields.collect::<Map<_, _>>().into();
    let response = response(hook, body.to_string().as_bytes());
    let message = response["message"].as_str().unwrap();
    assert_fit_to_show(message, 1100);
    assert_has(message, "and 4997 more");
}

#[test]
fn nesting_has_a_limit() {
    let response = response(Hook::CanUpdateMachine, "[".repeat(1 << 20).as_bytes());
    assert_has(response["message"].as_str().unwrap(), "recursion limit exceeded");
}
