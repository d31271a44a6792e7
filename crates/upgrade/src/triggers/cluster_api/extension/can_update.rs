//! What Refit offers to change in place. Cluster API replaces a machine for anything else.
//!
//! It keeps an answer for a day, so answers depend on the request alone.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_protocol::{Version, shortened};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::json::differences;
use crate::observe::management::LOCAL_MODE;
use crate::words;

#[derive(Deserialize)]
pub struct Request {
    current: Map<String, Value>,
    desired: Map<String, Value>,
}

/// Where a request keeps its three objects, and each object its spec.
struct Layout {
    objects: [&'static str; 3],
    spec: &'static str,
}

const MACHINE: Layout =
    Layout { objects: ["machine", "infrastructureMachine", "bootstrapConfig"], spec: "/spec" };
const MACHINE_SET: Layout = Layout {
    objects: ["machineSet", "infrastructureMachineTemplate", "bootstrapConfigTemplate"],
    spec: "/spec/template/spec",
};

pub fn machine(request: &Request) -> Result<Value, String> {
    let [current, desired] = MACHINE.specs(request)?;
    Ok(answer(&current, &desired, request, &MACHINE, |version| {
        let mut patches = json!({"machinePatch": patch(&json!({"spec": {"version": version}}))});
        let [was, wanted] =
            [current[2], desired[2]].map(|spec| &spec["clusterConfiguration"]["featureGates"]);
        if was[LOCAL_MODE] != wanted[LOCAL_MODE] {
            // The other gates are equal, or the change would have been declined.
            let gates = if wanted.is_null() { Value::Null } else { json!({LOCAL_MODE: wanted[LOCAL_MODE]}) };
            let configuration =
                (!desired[2]["clusterConfiguration"].is_null()).then(|| json!({"featureGates": gates}));
            patches["bootstrapConfigPatch"] =
                patch(&json!({"spec": {"clusterConfiguration": configuration}}));
        }
        patches
    }))
}

pub fn machine_set(request: &Request) -> Result<Value, String> {
    let [current, desired] = MACHINE_SET.specs(request)?;
    Ok(answer(
        &current,
        &desired,
        request,
        &MACHINE_SET,
        |version| json!({"machineSetPatch": patch(&json!({"spec": {"template": {"spec": {"version": version}}}}))}),
    ))
}

impl Layout {
    /// The current specs and the desired ones.
    fn specs<'a>(&self, request: &'a Request) -> Result<[[&'a Value; 3]; 2], String> {
        let specs = [&request.current, &request.desired].map(|side| {
            self.objects
                .map(|name| side.get(name).and_then(|it| it.pointer(self.spec)).unwrap_or(&Value::Null))
        });
        let whole = specs.iter().all(|side| side[0].is_object());
        whole
            .then_some(specs)
            .ok_or_else(|| format!("current and desired must each hold a {} with a spec", self.objects[0]))
    }
}

fn answer(
    current: &[&Value; 3],
    desired: &[&Value; 3],
    request: &Request,
    layout: &Layout,
    patches: impl FnOnce(&Value) -> Value,
) -> Value {
    let bootstrap_kind = request.desired.get(layout.objects[2]).and_then(|object| object["kind"].as_str());
    let objection = version_objection(&current[0]["version"], &desired[0]["version"])
        .or_else(|| bootstrap_objection(bootstrap_kind, desired[2]))
        .or_else(|| other_changes(current, desired, layout));
    match objection {
        Some(objection) => {
            let name = request.current.get(layout.objects[0]).and_then(|it| it["metadata"]["name"].as_str());
            let name = name.map(|name| shortened(name, super::LONGEST_NAME));
            tracing::info!(name, objection, "declined to update in place");
            json!({"message": format!("not in place: {objection}")})
        }
        None => patches(&desired[0]["version"]),
    }
}

fn version_objection(current: &Value, desired: &Value) -> Option<String> {
    let [Some(from), Some(to)] = [current, desired].map(|text| text.as_str()?.parse::<Version>().ok()) else {
        return Some("the old or the new version is missing or not valid".into());
    };
    if to.is_older_than(&from) {
        Some(format!("{from} to {to} is a downgrade"))
    } else if from != to && from.is_same_release(&to) {
        Some(format!("{from} and {to} are builds of one release, which a Node does not tell apart"))
    } else {
        (from.minors_behind(&to) > 1).then(|| format!("{from} to {to} skips a minor version"))
    }
}

fn bootstrap_objection(kind: Option<&str>, spec: &Value) -> Option<String> {
    if !matches!(kind, None | Some("KubeadmConfig" | "KubeadmConfigTemplate")) {
        return Some("kubeadm does not bootstrap this machine".into());
    }
    let writable = matches!(spec["format"].as_str(), None | Some("" | "cloud-config"));
    (!writable).then(|| {
        "the bootstrap format is not cloud-config, so the host's system is taken to be read-only".into()
    })
}

fn other_changes(current: &[&Value; 3], desired: &[&Value; 3], layout: &Layout) -> Option<String> {
    let [machine, infrastructure, bootstrap] = layout.objects;
    let gate = format!("clusterConfiguration.featureGates.{LOCAL_MODE}");
    // Without a new version, kubeadm would not run.
    let claims_gate = machine == "machine" && current[0]["version"] != desired[0]["version"];
    let mut changes = Vec::new();
    if current[0]["failureDomain"] != desired[0]["failureDomain"] {
        changes.push(format!("{machine}.failureDomain"));
    }
    changes.extend(differences(current[1], desired[1]).iter().map(|path| format!("{infrastructure}.{path}")));
    let unclaimed =
        differences(current[2], desired[2]).into_iter().filter(|path| *path != gate || !claims_gate);
    changes.extend(unclaimed.map(|path| format!("{bootstrap}.{path}")));
    (!changes.is_empty())
        .then(|| format!("Refit changes only the version, and not {}", words::some_of(changes)))
}

fn patch(merge: &Value) -> Value {
    json!({"patchType": "JSONMergePatch", "patch": BASE64_STANDARD.encode(merge.to_string())})
}
