use serde_json::json;

use super::*;

fn base() -> Value {
    json!({
        "vnetSubnetID": "subnet-id", "osDiskSizeGB": 30, "imageFamily": "Ubuntu2204", "maxPods": 100,
        "kubelet": {
            "cpuManagerPolicy": "static", "cpuCFSQuota": true, "cpuCFSQuotaPeriod": "100ms",
            "imageGCHighThresholdPercent": 85, "imageGCLowThresholdPercent": 80, "topologyManagerPolicy": "none",
            "allowedUnsafeSysctls": ["net.core.somaxconn"], "containerLogMaxSize": "10Mi", "containerLogMaxFiles": 10,
        },
    })
}

fn with(path: &str, value: Value) -> String {
    let mut spec = base();
    *path.split('.').fold(&mut spec, |parent, name| &mut parent[name]) = value;
    of(&spec).unwrap()
}

#[test]
fn the_values_that_karpenter_pins_are_reproduced() {
    let zone = |field: &str, value: &str| json!([{"zone": "example.com", field: value}]);
    assert_eq!(of(&base()).unwrap(), "4108492229247269128");
    for (path, value, hash) in [
        ("vnetSubnetID", json!("subnet-id-2"), "13971920214979852468"),
        ("osDiskSizeGB", json!(40), "7816855636861645563"),
        ("imageFamily", json!("AzureLinux"), "15616969746300892810"),
        ("kubelet.cpuManagerPolicy", json!("none"), "33638514539106194"),
        ("maxPods", json!(200), "15508761509963240710"),
        ("localDNS.mode", json!("Required"), "17805442572569734619"),
        ("localDNS.vnetDNSOverrides", zone("queryLogging", "Log"), "14608914734386108436"),
        ("localDNS.kubeDNSOverrides", zone("protocol", "ForceTCP"), "4529827108104295737"),
        ("localDNS.vnetDNSOverrides", zone("cacheDuration", "1h"), "11008649797056761238"),
        ("localDNS.vnetDNSOverrides", zone("serveStaleDuration", "30m"), "4895720480850206885"),
        ("artifactStreaming.enabled", json!(true), "15355387647114481444"),
    ] {
        assert_eq!(with(path, value), hash, "{path}");
    }
}

/// The values are those of Go's hashstructure v2.0.2 over the provider's structs.
#[test]
fn every_field_and_each_kind_of_zero_hashes_as_in_go() {
    for (spec, hash) in [
        (serde_json::from_str(include_str!("every-field.json")).unwrap(), "9794249566020143741"),
        (json!({"osDiskSizeGB": 128, "imageFamily": "Ubuntu"}), "11637731675550486674"),
        (Value::Null, "3440710265952292269"),
        (json!({"kubelet": {"cpuCFSQuotaPeriod": "0s"}}), "17418120950731373595"),
        (json!({"kubelet": {"allowedUnsafeSysctls": []}}), "16689158118303713816"),
        (json!({"localDNS": {"mode": ""}}), "8561249945095452622"),
    ] {
        assert_eq!(of(&spec).unwrap(), hash, "{spec}");
    }
}

#[test]
fn tags_unknown_fields_and_the_order_of_lists_do_not_count() {
    assert_eq!(with("tags", json!({"a": "b"})), of(&base()).unwrap());
    assert_eq!(with("kubelet.future", json!(1)), of(&base()).unwrap());
    let sysctls = |list| with("kubelet.allowedUnsafeSysctls", list);
    assert_eq!(sysctls(json!(["a", "b"])), sysctls(json!(["b", "a"])));
}

#[test]
fn a_value_of_the_wrong_type_is_named() {
    let error = of(&json!({"kubelet": {"cpuCFSQuotaPeriod": "soon"}})).unwrap_err();
    assert_eq!(error, "spec.kubelet.cpuCFSQuotaPeriod must be a duration such as 100ms, not \"soon\"");
    assert!(of(&json!({"maxPods": 1_u64 << 31})).is_err());
    assert!(of(&json!([])).is_err());
}
