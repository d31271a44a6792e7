//! Judges when a control plane is fit for the rollout to go on.
//!
//! Ready pods are not enough. A restarted controller manager has yet to regain its Lease, and
//! kube-proxy has backed off from the API server. A pod evicted meanwhile would go on being sent
//! requests after it has ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::census::{self, Census};
use super::health::RECONNECT;
use crate::failure::Failure;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::log;
use crate::state::State;

/// As long as kubeadm waits for a static pod.
pub const DEADLINE: Duration = Duration::from_mins(5);

const POLL: Duration = Duration::from_millis(500);

pub enum Seen {
    Ready,
    Unready(String),
    /// The API server did not answer.
    Outage(String),
}

/// Waits until the `components` have been ready for `steady`, lead again, and have their clients back.
/// Ends early, and with no verdict, once `is_moot` is set.
pub fn settle(
    state: &State,
    steady: Duration,
    is_moot: &AtomicBool,
    mut components: impl FnMut() -> Result<Seen, Failure>,
) -> Result<(), Failure> {
    log("waiting for the leaders, and for the API server's clients to catch up");
    let (kubectl, census) = (Kubectl::staged(state, ADMIN_KUBECONFIG), Census::load(state));
    let mut leaderless: BTreeMap<&str, Option<Timestamp>> =
        census.leaders.iter().map(|name| (&**name, None)).collect();
    let (started, mut settling) = (Instant::now(), Settling::new(steady));
    while !is_moot.load(Ordering::Relaxed) {
        // Only a renewal counts, since a dead leader's last one stays in its Lease.
        leaderless.retain(|name, first| {
            census::renewal(&kubectl, name).is_none_or(|at| *first.get_or_insert(at) == at)
        });
        let seen = match (components()?, leaderless.keys().next()) {
            (Seen::Ready, Some(name)) => Seen::Unready(format!("no {name} renews its Lease")),
            (seen, _) => seen,
        };
        if let Some(verdict) = settling.observe(started.elapsed(), seen, || census.clients_are_back(&kubectl))
        {
            return verdict
                .map_err(|problem| Failure::new(format!("the control plane did not recover: {problem}")));
        }
        sleep(POLL);
    }
    Ok(())
}

/// Times are since the watch began, which counts as an outage: one may just have ended.
struct Settling {
    steady: Duration,
    last_outage: Duration,
    ready_since: Option<Duration>,
}

impl Settling {
    fn new(steady: Duration) -> Self {
        Self { steady, last_outage: Duration::ZERO, ready_since: None }
    }

    /// `None` while it is too early to say. A client may have left for good, so none is awaited for longer
    /// than it can back off.
    fn observe(
        &mut self,
        now: Duration,
        seen: Seen,
        clients_are_back: impl FnOnce() -> bool,
    ) -> Option<Result<(), String>> {
        let is_late = now >= DEADLINE;
        if matches!(seen, Seen::Outage(_)) {
            self.last_outage = now;
        }
        if let Seen::Unready(problem) | Seen::Outage(problem) = seen {
            self.ready_since = None;
            return is_late.then_some(Err(problem));
        }
        let is_steady = now.saturating_sub(*self.ready_since.get_or_insert(now)) >= self.steady;
        let had_their_time = is_late || now.saturating_sub(self.last_outage) >= RECONNECT;
        (is_steady && (had_their_time || clients_are_back())).then_some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::health::STEADY;
    use super::*;

    const NEVER: u64 = u64::MAX;

    fn verdict(
        is_out: impl Fn(u64) -> bool,
        is_ready: impl Fn(u64) -> bool,
        clients_back_at: u64,
    ) -> (u64, Result<(), String>) {
        let mut settling = Settling::new(STEADY);
        let seen = |second| match (is_out(second), is_ready(second)) {
            (true, _) => Seen::Outage("refused".into()),
            (false, true) => Seen::Ready,
            (false, false) => Seen::Unready("etcd".into()),
        };
        let at = |second| {
            settling.observe(Duration::from_secs(second), seen(second), || second >= clients_back_at)
        };
        (0..1000)
            .map(at)
            .zip(0..)
            .find_map(|(verdict, second)| Some((second, verdict?)))
            .expect("a verdict in the end")
    }

    #[test]
    fn clients_that_are_back_end_the_wait() {
        assert_eq!(verdict(|_| false, |_| true, 0), (5, Ok(())));
        assert_eq!(verdict(|_| false, |_| true, 12), (12, Ok(())));
    }

    #[test]
    fn a_missing_client_gets_a_minute_from_the_last_outage() {
        assert_eq!(verdict(|_| false, |_| true, NEVER), (60, Ok(())));
        assert_eq!(verdict(|second| (3..=28).contains(&second), |_| true, NEVER), (88, Ok(())));
    }

    #[test]
    fn the_pods_must_be_steady_at_the_end() {
        assert_eq!(verdict(|_| false, |second| second != 58, NEVER), (64, Ok(())));
    }

    #[test]
    fn lost_requests_delay_a_healthy_control_plane_but_do_not_fail_it() {
        assert_eq!(verdict(|second| second % 40 == 0, |_| true, NEVER), (300, Ok(())));
    }

    #[test]
    fn what_is_still_wrong_at_the_deadline_is_the_verdict() {
        assert_eq!(verdict(|_| true, |_| true, 0), (300, Err("refused".into())));
        assert_eq!(verdict(|_| false, |_| false, 0), (300, Err("etcd".into())));
    }
}
