//! Tells whether a component comes up, from its process, its probe and its logs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::failure::Failure;
use crate::host::manifests;
use crate::host::static_pod::{self, Probe, StaticPod};
use crate::work::settling::DEADLINE;
use crate::work::watch;

const POLL: Duration = Duration::from_millis(100);

/// The kubelet gets this far in about 15 seconds. An earlier exit may be chance, such as a port still in use.
const MOST_STARTS: usize = 3;

pub struct Startup<'a> {
    pub pod: StaticPod<'a>,
    pub image: String,
    probe: Probe,
    since: Instant,
    /// How long the kubelet has to start it at all.
    patience: Duration,
    earlier_logs: BTreeSet<PathBuf>,
    /// The kubelet removes all but the last few.
    logs: Vec<PathBuf>,
}

impl<'a> Startup<'a> {
    pub fn new(pod: StaticPod<'a>, manifest: &Value, patience: Option<Duration>) -> Result<Self> {
        Ok(Self {
            pod,
            image: manifests::image(manifest).to_owned(),
            probe: Probe::of(manifest).with_context(|| format!("{} has no HTTP probe", pod.component))?,
            since: Instant::now(),
            patience: patience.unwrap_or(DEADLINE),
            earlier_logs: pod.logs(),
            logs: Vec::new(),
        })
    }

    pub fn wait(mut self) -> Result<(), Failure> {
        while self.look()?.is_some() {
            sleep(POLL);
        }
        Ok(())
    }

    /// What is still wrong, if anything. Fails once there is no hope.
    pub fn look(&mut self) -> Result<Option<String>, Failure> {
        let Err(error) = self.probe.ask() else { return Ok(None) };
        let is_new = |log: &PathBuf| !self.earlier_logs.contains(log) && !self.logs.contains(log);
        let new: Vec<_> = self.pod.logs().into_iter().filter(is_new).collect();
        self.logs.extend(new);
        let problem = format!("{} is not ready ({error:#})", self.image);
        let runs = || self.pod.main_container_runs();
        let Some(verdict) = verdict(self.logs.len(), runs, self.since.elapsed(), self.patience) else {
            return Ok(Some(problem));
        };
        let cause = match verdict {
            Verdict::Exits => format!("{} exits after starting", self.image),
            Verdict::NeverStarted => format!("the kubelet did not start {}", self.image),
            Verdict::Unready => problem,
        };
        let evidence = match self.logs.last() {
            Some(log) => static_pod::last_errors(log),
            None => watch::kubelet_errors(std::time::SystemTime::now() - self.since.elapsed()),
        };
        Err(Failure::new(cause).with_log(evidence))
    }

    pub fn is_shown_by(&self, mirror: &Value) -> bool {
        let StaticPod { component, node } = self.pod;
        // An admission webhook may rewrite the repository.
        let tag = |image| manifests::repository_and_tag(image).1;
        mirror["metadata"]["name"] == format!("{component}-{node}")
            && tag(manifests::image(mirror)) == tag(&self.image)
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Exits,
    NeverStarted,
    Unready,
}

/// On a component whose probe fails. `None` while it may yet come up.
fn verdict(starts: usize, runs: impl Fn() -> bool, elapsed: Duration, patience: Duration) -> Option<Verdict> {
    if starts >= MOST_STARTS && !runs() {
        Some(Verdict::Exits)
    } else if starts == 0 && elapsed >= patience && !runs() {
        Some(Verdict::NeverStarted)
    } else {
        (elapsed >= DEADLINE.max(patience)).then_some(Verdict::Unready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_is_judged_early_and_a_slow_start_late() {
        let at = |starts, runs, seconds| {
            verdict(starts, || runs, Duration::from_secs(seconds), Duration::from_mins(2))
        };
        assert_eq!([at(2, false, 11), at(3, true, 12), at(3, false, 13)], [None, None, Some(Verdict::Exits)]);
        assert_eq!([at(0, false, 119), at(0, false, 120)], [None, Some(Verdict::NeverStarted)]);
        assert_eq!(
            [at(0, true, 299), at(1, true, 299), at(1, true, 300)],
            [None, None, Some(Verdict::Unready)]
        );
    }
}
