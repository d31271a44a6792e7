//! The order of the host's work, and what follows from a failure at each point.

use std::time::Duration;

use refit_protocol::{Binary, Due, Outcome, Report, Request, Role, Scope, Step};
use serde::{Deserialize, Serialize};

use super::at_once::{Direction, Replacement};
use crate::failure::Failure;
use crate::host::manifests;

/// A new kubelet that crashes the machine would otherwise get a fresh deadline at every boot.
const MOST_STARTS: u32 = 4;

/// A deadline that was too short for the new kubelet must not condemn the old one too.
const SHORTEST_RESTORE_DEADLINE: Duration = Duration::from_mins(5);

const REPAIR: &str = "repair the node from /var/lib/refit/backup";

/// An open step. Each phase is stored before it runs, and is safe to run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub request: Request,
    pub phase: Phase,
    /// How often the unit has started on this step.
    pub starts: u32,
    /// From [`manifests::changed_at`], before any phase ran.
    pub manifests_changed_at: Option<(i64, i64)>,
    /// What the finished phases have to say in the report.
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The path of the etcd snapshot.
    #[serde(default)]
    pub snapshot: Option<String>,
    /// Set once the static pods are to be replaced in one restart.
    #[serde(default)]
    pub replacement: Option<Replacement>,
    /// Set while the old ones are being put back.
    #[serde(default)]
    pub setback: Option<Setback>,
    /// What a host whose version stays is to get.
    #[serde(default)]
    pub due: Due,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    failure: Failure,
    new_etcd_came_up: bool,
    /// The first failure on the way back. That goes on regardless, so that whatever can run does.
    sequel: Option<Failure>,
}

/// What a phase that succeeded has to say.
#[derive(Default)]
pub struct Remarks {
    pub note: Option<String>,
    pub warnings: Vec<String>,
    pub snapshot: Option<String>,
    pub replacement: Option<Replacement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    BackUp,
    Snapshot,
    /// Renders the manifests and passes kubeadm's preflight, or finds that kubeadm must go its own way.
    Prepare,
    /// Counts the API server's clients.
    Census,
    Kubeadm,
    /// The certificates, and a new kubelet's files.
    Renew,
    Swap,
    Restart,
    StaticPods,
    Stop,
    /// Undoes [`Self::Renew`] and [`Self::Swap`].
    PutBack,
    StartEtcd,
    Start,
    Settle,
    /// The rest of kubeadm's upgrade, from which there is no way back.
    Finish,
    Restore(Failure),
    /// The restore that [`Step::Restore`] asks for.
    RollBack,
    UpdateOs,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Run(Phase),
    Close(Report),
}

impl Work {
    pub fn new(request: &Request, due: Due) -> Self {
        Self {
            request: request.clone(),
            phase: match request.step {
                Step::Restore => Phase::RollBack,
                Step::UpdateOs => Phase::UpdateOs,
                _ => Phase::BackUp,
            },
            starts: 0,
            manifests_changed_at: manifests::changed_at(),
            notes: Vec::new(),
            warnings: Vec::new(),
            snapshot: None,
            replacement: None,
            setback: None,
            due,
        }
    }

    pub fn remember(&mut self, Remarks { note, warnings, snapshot, replacement }: Remarks) {
        self.notes.extend(note);
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.snapshot = snapshot.or(self.snapshot.take());
        self.replacement = replacement.or(self.replacement.take());
    }

    pub fn goes_back(&self) -> bool {
        self.setback.is_some() || matches!(self.phase, Phase::Restore(_) | Phase::RollBack)
    }

    pub fn direction(&self) -> Direction {
        let back = |setback: &Setback| Direction::Back { new_etcd_came_up: setback.new_etcd_came_up };
        self.setback.as_ref().map_or(Direction::Forwards, back)
    }

    /// How long a kubelet that this phase starts has to become healthy.
    pub fn kubelet_deadline(&self) -> Duration {
        let asked = Duration::from_secs(self.request.kubelet_timeout_seconds);
        let is_new =
            !self.goes_back() && (self.request.replaces(Binary::Kubelet) || self.due.restarts_kubelet());
        if is_new { asked } else { asked.max(SHORTEST_RESTORE_DEADLINE) }
    }

    /// What a control plane tells its pod as this phase begins.
    pub fn progress(&self) -> Option<&'static str> {
        let keeps_api_server =
            self.replacement.as_ref().is_some_and(|it| !it.restarts(manifests::API_SERVER));
        Some(match self.phase {
            Phase::Prepare | Phase::Finish if self.request.scope == Scope::VersionStays => return None,
            Phase::Kubeadm if self.request.scope == Scope::VersionStays => {
                "writing the kubelet's configuration"
            }
            Phase::Stop if keeps_api_server => "restarting its controllers",
            Phase::Settle if self.goes_back() => "putting the old control plane back",
            Phase::Snapshot => "taking a snapshot of etcd",
            Phase::Prepare if self.request.scope != Scope::Etcd => "running kubeadm's preflight",
            Phase::Renew => "renewing certificates",
            // Nothing can be told again until the API server is back.
            Phase::Stop => "restarting the static pods; a short outage of its API server is expected",
            Phase::Kubeadm => "kubeadm is restarting the static pods; outages of its API server are expected",
            Phase::Settle | Phase::StaticPods => "waiting for leaders, kubelets and kube-proxy",
            Phase::Finish => "finishing with kubeadm",
            _ => return None,
        })
    }

    /// Whether this phase takes it for granted that the host's own control plane serves.
    pub fn needs_api_server(&self) -> bool {
        use Phase::{Census, Finish, Prepare, Renew, Settle, Snapshot};
        matches!(self.phase, Snapshot | Prepare | Census | Renew | Settle | Finish)
    }

    /// A restore is never given up.
    pub fn was_interrupted_too_often(&self) -> bool {
        self.starts > MOST_STARTS && !self.goes_back()
    }

    pub fn after_success(&self) -> Next {
        let Request { step, role, from, target, scope, .. } = &self.request;
        if let Phase::Restore(failure) = &self.phase {
            let sequel = match self.replacement {
                _ if *scope == Scope::VersionStays => "the node has its old files again".to_owned(),
                Some(_) => "the old control plane was never stopped".to_owned(),
                None => format!("the node went back to {from}"),
            };
            return Next::Close(failure.clone().and(sequel).report(Outcome::Restored));
        }
        if let Some(next) = self.route().into_iter().skip_while(|phase| *phase != self.phase).nth(1) {
            return Next::Run(next);
        }
        if let Some(setback) = &self.setback {
            return Next::Close(self.report_of(setback.clone()));
        }
        let result = match (step, role, scope) {
            (Step::UpdateOs, ..) => "the OS updates are installed".to_owned(),
            (Step::Restore, _, Scope::VersionStays) => "the node has its old files again".to_owned(),
            (_, _, Scope::VersionStays) => "what has changed is healthy".to_owned(),
            (Step::ControlPlane, _, Scope::Etcd) => "etcd is healthy".to_owned(),
            (Step::ControlPlane, _, Scope::WithKubelet) => {
                format!("the control plane and its kubelet run {target}")
            }
            (Step::ControlPlane, ..) => format!("kubeadm upgraded the control plane to {target}"),
            (Step::Restore, ..) => format!("the node went back to {from}"),
            (_, Role::Worker, _) => format!("kubelet {target} is healthy"),
            _ => format!("kubelet {target} and the static pods are healthy"),
        };
        let message = [&[result], &self.notes[..]].concat().join("; ");
        Next::Close(Report { log: self.warnings.clone(), ..Report::new(Outcome::Done, message) })
    }

    /// `host_changed`: whether anything that this step may write differs from before.
    pub fn after_failure(&mut self, failure: Failure, host_changed: bool) -> Next {
        if let Some(setback) = &mut self.setback {
            setback.sequel.get_or_insert(failure);
            return self.after_success();
        }
        let Request { step, role, from, target, scope, .. } = &self.request;
        let broken =
            |failure: Failure, advice: &str| Next::Close(failure.and(advice).report(Outcome::Broken));
        let is_at_the_kubelet = match step {
            Step::ControlPlane => *scope == Scope::WithKubelet && self.phase != Phase::Kubeadm,
            _ => true,
        };
        match &self.phase {
            Phase::Restore(first) => {
                let log = [first.log.clone(), failure.log].concat();
                let sequel = format!("going back to {from} failed too: {}", failure.cause);
                broken(first.clone().and(sequel).with_log(log), REPAIR)
            }
            Phase::RollBack => broken(failure, REPAIR),
            Phase::UpdateOs if host_changed => {
                broken(failure, "some updates may be installed: finish them on the node")
            }
            Phase::Census | Phase::Kubeadm | Phase::Swap | Phase::Restart
                if *scope == Scope::VersionStays && host_changed =>
            {
                Next::Run(Phase::Restore(failure))
            }
            Phase::BackUp | Phase::Snapshot | Phase::Prepare | Phase::Census | Phase::UpdateOs => {
                Next::Close(failure.report(Outcome::Untouched))
            }
            Phase::Renew | Phase::Swap if self.replacement.is_some() => Next::Run(Phase::Restore(failure)),
            phase @ (Phase::Stop | Phase::StartEtcd | Phase::Start | Phase::Settle) => {
                let new_etcd_came_up = matches!(phase, Phase::Start | Phase::Settle);
                self.setback = Some(Setback { failure, new_etcd_came_up, sequel: None });
                self.notes.clear();
                Next::Run(Phase::Stop)
            }
            Phase::Finish => broken(failure, "the new control plane serves: fix the cause and retry"),
            Phase::Kubeadm | Phase::Swap if !host_changed => Next::Close(failure.report(Outcome::Untouched)),
            _ if *scope == Scope::VersionStays => Next::Run(Phase::Restore(failure)),
            _ if !is_at_the_kubelet => {
                broken(failure, "the control plane may be partly upgraded: fix the cause and retry")
            }
            Phase::StaticPods => {
                broken(failure, "see their containers' logs on the node, fix the cause and retry")
            }
            phase if *role != Role::Worker && from.minors_behind(target) > 0 => {
                // After a failed swap, a restart would only start the old kubelet again.
                let remedy = if *phase == Phase::Swap { "retry" } else { "restart the kubelet" };
                let rule = "a control plane never goes back across a minor version";
                broken(failure, &format!("{rule}: fix the cause and {remedy}"))
            }
            _ => Next::Run(Phase::Restore(failure)),
        }
    }

    fn report_of(&self, Setback { failure, sequel, .. }: Setback) -> Report {
        let Some(sequel) = sequel else {
            let result = [&["the old control plane serves again".to_owned()], &self.notes[..]].concat();
            return failure.and(result.join("; ")).report(Outcome::Restored);
        };
        let log = [failure.log.clone(), sequel.log].concat();
        let failure = failure.and(format!("putting the old control plane back failed too: {}", sequel.cause));
        failure.with_log(log).and("see its containers' logs on the node").report(Outcome::Broken)
    }

    fn route(&self) -> Vec<Phase> {
        use Phase::{BackUp, Kubeadm, Restart, RollBack, Snapshot, StaticPods, Swap};
        match (self.request.step, self.request.role) {
            (Step::Restore, _) => vec![RollBack],
            (Step::UpdateOs, _) => vec![Phase::UpdateOs],
            _ if self.request.scope == Scope::VersionStays && self.setback.is_none() => self.maintenance(),
            (Step::ControlPlane, Role::FirstControlPlane) => {
                [&[BackUp, Snapshot], self.control_plane()].concat()
            }
            (Step::ControlPlane, Role::ControlPlane | Role::Worker) => {
                [&[BackUp], self.control_plane()].concat()
            }
            (Step::Apply, Role::Worker) => vec![BackUp, Kubeadm, Swap, Restart],
            (Step::Apply, Role::FirstControlPlane | Role::ControlPlane) => {
                vec![BackUp, Swap, Restart, StaticPods]
            }
            // Their pods do these themselves.
            (Step::Resolve | Step::Check | Step::Stage | Step::Reboot | Step::Clean, _) => Vec::new(),
        }
    }

    /// The kubelet comes first, so that it is judged while the API server is up.
    fn maintenance(&self) -> Vec<Phase> {
        use Phase::{
            BackUp, Census, Finish, Kubeadm, Prepare, Renew, Restart, Settle, Snapshot, Start, StartEtcd,
            Stop, Swap,
        };
        let (due, has_restart) = (&self.due, self.replacement.is_some());
        let parts: [(bool, &[Phase]); 8] = [
            (true, &[BackUp]),
            (!due.control_plane_settings.is_empty(), &[Snapshot]),
            (due.restarts_static_pods(), &[Prepare]),
            (!due.kubelet_settings.is_empty(), &[Kubeadm]),
            (due.restarts_kubelet(), &[Swap, Restart]),
            (has_restart, &[Census]),
            (has_restart && !due.certificates.is_empty(), &[Renew]),
            (has_restart, &[Stop, StartEtcd, Start, Settle, Finish]),
        ];
        parts
            .into_iter()
            .filter(|(is_needed, _)| *is_needed)
            .flat_map(|(_, phases)| phases)
            .cloned()
            .collect()
    }

    fn control_plane(&self) -> &'static [Phase] {
        use Phase::{
            Census, Finish, Kubeadm, Prepare, PutBack, Renew, Restart, Settle, Start, StartEtcd, StaticPods,
            Stop, Swap,
        };
        match (self.request.scope, self.replacement.is_some()) {
            _ if self.setback.is_some() => &[Stop, PutBack, StartEtcd, Start, Settle],
            (Scope::Etcd, true) => &[Prepare, Census, Stop, StartEtcd, Start, Settle],
            (_, true) => &[Prepare, Census, Renew, Swap, Stop, StartEtcd, Start, Settle, Finish],
            (Scope::Etcd | Scope::VersionStays, false) => &[Prepare],
            (Scope::BeforeKubelet, false) => &[Census, Kubeadm],
            (Scope::WithKubelet, false) => &[Prepare, Census, Kubeadm, Swap, Restart, StaticPods],
            (Scope::KubeletStays, false) => &[Prepare, Census, Kubeadm, Swap, StaticPods],
        }
    }
}

#[cfg(test)]
mod tests;
