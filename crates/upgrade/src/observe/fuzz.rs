//! Whatever an API server lets a Node or a pod say of itself.

use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::{AgentPod, AgentState, Node, Pod};
use crate::fixtures::fuzz::{assert_fit_to_show, config, odd_text};
use crate::fixtures::{World, pod, with};

fn ready_since(time: &str) -> Value {
    json!([{"type": "Ready", "status": "True", "lastTransitionTime": time}])
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn an_odd_node_is_upgraded_or_named_and_stalls_no_other(
        field in "kubeletVersion|operatingSystem|osImage|architecture|bootID|machine",
        text in odd_text(),
    ) {
        let mut world = World::of_workers(2);
        world.patch("Node", "w1", &json!({"spec": {"providerID": text},
                                          "status": {"nodeInfo": {&field: text}, "conditions": ready_since(&text)}}));
        world.annotate("Node", "w1", &json!({format!("cluster.x-k8s.io/{field}"): text}));
        let node: Node = from_value(world.get("Node", "w1").clone()).unwrap();
        prop_assert!(node.architecture.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));

        world.upgrade("cluster", &json!({"skipBlockedNodes": true}));
        let said = world.settle().says("ClusterUpgrade", "cluster");
        let status = world.get("ClusterUpgrade", "cluster")["status"].to_string();
        assert_fit_to_show(&said, 1500);
        prop_assert!(status.len() < 5000, "{status:.300}");
        // A version that breaks a rule of skew refuses the whole upgrade before it begins.
        prop_assert!(world.applied().contains(&"w2") || said.contains("node w1 runs"), "{said}");
        prop_assert!(world.applied().contains(&"w1") || status.contains("w1"), "{status}");
    }

    #[test]
    fn no_time_or_duration_hides_a_pod(time in odd_text(), length in r"-?[0-9]{0,25}\.?[0-9]?(h|s|.)|true") {
        let odd = json!({
            "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": length}},
            "status": {"startTime": time, "conditions": ready_since(&time)},
        });
        let pod: Pod = from_value(with(pod("web", "web", "w1"), &odd)).unwrap();
        prop_assert_eq!(pod.node.as_deref(), Some("w1"));
    }

    #[test]
    fn garbage_is_never_taken_for_a_report(reason in odd_text(), message in odd_text()) {
        let state = json!({"terminated": {"exitCode": 0, "reason": reason, "message": message}});
        let pod: AgentPod = from_value(json!({"status": {"containerStatuses": [{"state": state}]}})).unwrap();
        let AgentState::Lost(why) = pod.state else { panic!("{:?}", pod.state) };
        assert_fit_to_show(&why, 400);
    }
}
