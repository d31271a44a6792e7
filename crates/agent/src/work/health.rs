//! Judges a restarted kubelet from a series of observations.

use std::time::Duration;

use refit_protocol::Version;
use serde_json::Value;

use crate::host::kubectl::ready_condition;

/// A kubelet can answer its health check and still exit once it starts its managers.
pub const STEADY: Duration = Duration::from_secs(5);

/// After an outage, the API server's clients back off for up to about this long.
pub const RECONNECT: Duration = Duration::from_mins(1);

/// A shorter silence of the API server does not outweigh what it last said about the Node.
const OUTAGE: Duration = Duration::from_secs(15);

/// How long past the deadline an API server that comes and goes may put the verdict off.
const LONGEST_DOUBT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Observation {
    /// The process that answers the health check, or what is wrong instead.
    pub process: Result<u32, String>,
    pub node: NodeView,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeView {
    /// The API server did not answer, which says nothing about the kubelet.
    Unknown,
    Ready,
    Unready(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// Healthy as far as the host can tell.
    Unconfirmed,
    Unhealthy(String),
}

impl NodeView {
    /// `Ready` outlives the kubelet that reported it, so it counts only beside the expected version.
    pub fn of(node: &Value, expected: &Version) -> Self {
        let reported = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or("no version");
        if !reported.parse().is_ok_and(|version| expected.is_same_release(&version)) {
            return Self::Unready(format!("its Node still shows {reported}"));
        }
        match ready_condition(node) {
            Some(ready) if ready["status"] == "True" => Self::Ready,
            ready => {
                let reason = ready.and_then(|ready| ready["message"].as_str()).unwrap_or("no reason given");
                Self::Unready(format!("its Node is not Ready ({reason})"))
            }
        }
    }
}

/// Times are since the restart, on a clock that does not jump.
pub struct Judge {
    deadline: Duration,
    first_process: Option<u32>,
    /// The process that has been healthy without a break, and since when.
    healthy: Option<(u32, Duration)>,
    last_outage: Option<Duration>,
    last_answer: Duration,
}

impl Judge {
    pub fn new(deadline: Duration) -> Self {
        Self { deadline, first_process: None, healthy: None, last_outage: None, last_answer: Duration::ZERO }
    }

    /// `None` while it is too early to say.
    pub fn observe(&mut self, now: Duration, seen: Observation) -> Option<Verdict> {
        let is_late = now >= self.deadline;
        if seen.node == NodeView::Unknown {
            self.last_outage = Some(now);
        } else {
            self.last_answer = now;
        }
        let process = match seen.process {
            Ok(process) => process,
            Err(problem) => {
                self.healthy = None;
                return is_late.then_some(Verdict::Unhealthy(problem));
            }
        };
        let since = self.healthy.filter(|&(known, _)| known == process).map_or(now, |(_, since)| since);
        self.healthy = Some((process, since));
        let has_restarted = *self.first_process.get_or_insert(process) != process;

        // A process that was healthy by the deadline may take the time to prove steady.
        if now.saturating_sub(since) < STEADY {
            let came_too_late = since >= self.deadline && has_restarted;
            return came_too_late.then(|| Verdict::Unhealthy("it keeps restarting".to_owned()));
        }
        let may_be_reconnecting =
            self.last_outage.is_some_and(|outage| now.saturating_sub(outage) < RECONNECT);
        let is_cut_off = now.saturating_sub(self.last_answer) >= OUTAGE;
        let is_overdue = now.saturating_sub(self.deadline) >= LONGEST_DOUBT;
        match seen.node {
            NodeView::Ready => Some(Verdict::Healthy),
            NodeView::Unknown if is_late && (is_cut_off || is_overdue) => Some(Verdict::Unconfirmed),
            NodeView::Unready(problem) if is_late && !may_be_reconnecting => {
                Some(Verdict::Unhealthy(problem))
            }
            NodeView::Unknown | NodeView::Unready(_) => None,
        }
    }
}

/// Those of the control plane's `components` that have no Ready pod in the kubelet's own list.
pub fn unready_components<'a>(pods: &Value, components: &[&'a str], node: &str) -> Vec<&'a str> {
    let pods = pods["items"].as_array().map_or(&[][..], Vec::as_slice);
    let is_ready = |component: &str| {
        let name = format!("{component}-{node}");
        pods.iter()
            .filter(|pod| pod["metadata"]["name"] == name && pod["metadata"]["namespace"] == "kube-system")
            .any(|pod| ready_condition(pod).is_some_and(|ready| ready["status"] == "True"))
    };
    components.iter().copied().filter(|component| !is_ready(component)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Observes once a second, with a deadline of 30, and returns the verdict with its second.
    fn judge(process: impl Fn(u32) -> Option<u32>, node: impl Fn(u32) -> NodeView) -> (u32, Verdict) {
        let mut judge = Judge::new(Duration::from_secs(30));
        let verdict_at = |second: u32| {
            let seen = Observation { process: process(second).ok_or("down".to_owned()), node: node(second) };
            Some((second, judge.observe(Duration::from_secs(second.into()), seen)?))
        };
        (0..1000).find_map(verdict_at).expect("a verdict in the end")
    }

    fn unready() -> NodeView {
        NodeView::Unready("old".into())
    }

    #[test]
    fn a_good_kubelet_need_not_wait_for_the_deadline() {
        assert_eq!(judge(|second| (second >= 2).then_some(1), |_| NodeView::Ready), (7, Verdict::Healthy));
    }

    #[test]
    fn a_dead_kubelet_fails_whatever_the_api_server_says() {
        for node in [NodeView::Ready, NodeView::Unknown, unready()] {
            assert_eq!(judge(|_| None, |_| node.clone()), (30, Verdict::Unhealthy("down".into())));
        }
    }

    #[test]
    fn a_crash_loop_fails_even_if_every_probe_passes() {
        let verdict = judge(|second| Some(second / 4), |_| NodeView::Ready);
        assert_eq!(verdict, (32, Verdict::Unhealthy("it keeps restarting".into())));
    }

    #[test]
    fn a_kubelet_that_is_up_just_in_time_passes() {
        assert_eq!(judge(|second| (second >= 29).then_some(1), |_| NodeView::Ready), (34, Verdict::Healthy));
    }

    #[test]
    fn a_running_kubelet_fails_if_its_node_never_turns_ready() {
        assert_eq!(judge(|_| Some(1), |_| unready()), (30, Verdict::Unhealthy("old".into())));
    }

    #[test]
    fn no_outage_of_the_api_server_fails_a_good_kubelet() {
        for start in 0..40 {
            for end in start + 1..80 {
                // The Node is stale until the kubelet has backed off for 50 seconds more.
                let node = |second| match second {
                    _ if (start..end).contains(&second) => NodeView::Unknown,
                    _ if second < start.min(3) || (start < 3 && second < end + 50) => unready(),
                    _ => NodeView::Ready,
                };
                let (_, verdict) = judge(|_| Some(1), node);
                assert!(!matches!(verdict, Verdict::Unhealthy(_)), "outage from {start} to {end}");
            }
        }
        assert_eq!(judge(|_| Some(1), |_| NodeView::Unknown), (30, Verdict::Unconfirmed));
    }

    #[test]
    fn one_lost_request_does_not_acquit_a_kubelet_whose_node_is_not_ready() {
        for lost in 0..40 {
            let node = |second| if second == lost { NodeView::Unknown } else { unready() };
            assert_eq!(judge(|_| Some(1), node).1, Verdict::Unhealthy("old".into()), "lost at {lost}");
        }
    }

    #[test]
    fn an_api_server_that_comes_and_goes_cannot_put_the_verdict_off_for_ever() {
        let node = |second| if second % 10 == 0 { NodeView::Unknown } else { unready() };
        assert_eq!(judge(|_| Some(1), node), (330, Verdict::Unconfirmed));
    }

    #[test]
    fn ready_counts_only_at_the_expected_version() {
        let view = |version, status| {
            let conditions = json!([{"type": "Ready", "status": status, "message": "no CNI"}]);
            let node = json!({"status": {"nodeInfo": {"kubeletVersion": version}, "conditions": conditions}});
            NodeView::of(&node, &Version::new(1, 34, 3))
        };
        assert_eq!(view("v1.34.3-eks-1", "True"), NodeView::Ready);
        assert_eq!(view("v1.33.4", "True"), NodeView::Unready("its Node still shows v1.33.4".into()));
        assert_eq!(view("v1.34.3", "False"), NodeView::Unready("its Node is not Ready (no CNI)".into()));
    }

    #[test]
    fn a_component_needs_a_ready_pod_of_its_own() {
        let pod = |namespace, name, status| {
            json!({"metadata": {"namespace": namespace, "name": name},
                   "status": {"conditions": [{"type": "Ready", "status": status}]}})
        };
        let pods = json!({"items": [
            pod("kube-system", "etcd-cp", "False"),
            pod("default", "etcd-cp", "True"),
            pod("kube-system", "kube-apiserver-cp", "True"),
        ]});
        let components = ["etcd", "kube-apiserver", "kube-scheduler"];
        assert_eq!(unready_components(&pods, &components, "cp"), ["etcd", "kube-scheduler"]);
    }
}
