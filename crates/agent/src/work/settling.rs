//! Judges when a control plane is fit for the rollout to go on.
//!
//! Ready pods are not enough. A restarted controller manager has yet to regain its Lease, and
//! kube-proxy has backed off from the API server. A pod evicted meanwhile would go on being sent
//! requests after it has ended.

use std::time::Duration;

use super::health::{RECONNECT, STEADY};

/// As long as kubeadm waits for a static pod.
const DEADLINE: Duration = Duration::from_mins(5);

pub enum Seen {
    Ready,
    Unready(String),
    /// The API server did not answer.
    Outage(String),
}

/// Times are since the watch began, which counts as an outage: one may just have ended.
#[derive(Default)]
pub struct Settling {
    last_outage: Duration,
    ready_since: Option<Duration>,
}

impl Settling {
    /// `None` while it is too early to say.
    pub fn observe(&mut self, now: Duration, seen: Seen) -> Option<Result<(), String>> {
        let is_late = now >= DEADLINE;
        if matches!(seen, Seen::Outage(_)) {
            self.last_outage = now;
        }
        if let Seen::Unready(problem) | Seen::Outage(problem) = seen {
            self.ready_since = None;
            return is_late.then_some(Err(problem));
        }
        let is_steady = now.saturating_sub(*self.ready_since.get_or_insert(now)) >= STEADY;
        let clients_are_back = now.saturating_sub(self.last_outage) >= RECONNECT;
        (is_steady && (clients_are_back || is_late)).then_some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(is_out: impl Fn(u64) -> bool, is_ready: impl Fn(u64) -> bool) -> (u64, Result<(), String>) {
        let mut settling = Settling::default();
        let seen = |second| match (is_out(second), is_ready(second)) {
            (true, _) => Seen::Outage("refused".into()),
            (false, true) => Seen::Ready,
            (false, false) => Seen::Unready("etcd".into()),
        };
        (0..1000)
            .find_map(|second| Some((second, settling.observe(Duration::from_secs(second), seen(second))?)))
            .expect("a verdict in the end")
    }

    #[test]
    fn clients_get_a_minute_from_the_last_outage() {
        assert_eq!(verdict(|_| false, |_| true), (60, Ok(())));
        assert_eq!(verdict(|second| (3..=28).contains(&second), |_| true), (88, Ok(())));
    }

    #[test]
    fn the_pods_must_be_steady_at_the_end() {
        assert_eq!(verdict(|_| false, |second| second != 58), (64, Ok(())));
    }

    #[test]
    fn lost_requests_delay_a_healthy_control_plane_but_do_not_fail_it() {
        assert_eq!(verdict(|second| second % 40 == 0, |_| true), (300, Ok(())));
    }

    #[test]
    fn what_is_still_wrong_at_the_deadline_is_the_verdict() {
        assert_eq!(verdict(|_| true, |_| true), (300, Err("refused".into())));
        assert_eq!(verdict(|_| false, |_| false), (300, Err("etcd".into())));
    }
}
