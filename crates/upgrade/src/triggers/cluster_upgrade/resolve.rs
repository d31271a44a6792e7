//! Learns what a route still lacks. A node asks the source for the releases on the way, and the run stores them.

use std::hash::{DefaultHasher, Hash, Hasher};

use kube::{Resource, ResourceExt};
use refit_api::{NodeRole, RolloutPhase, Run, Unanswered, names};
use refit_protocol::{Channel, Outcome, Report, Step, Version};
use refit_runtime::{Cached, Key, Kind as _, Wait};
use serde_json::json;

use super::progress::{Decision, Rollout};
use crate::delivery::{self, Host, Progress, RESTARTS, Task, resolve};
use crate::observe::{Kind, Node, Write};
use crate::plan::route::Route;
use crate::{time, words};

/// What is asked, and of whom.
struct Question {
    /// It differs for each request, so that a retry or a corrected source asks again.
    id: String,
    host: Host,
    channels: Vec<Channel>,
}

impl<'a> Rollout<'a> {
    /// For a route that is not certain.
    pub(super) fn learn_route(&self, route: &Route<'a>, mut decision: Decision, tally: &str) -> Decision {
        let wait = match (self.question(), &self.cluster.pins_etcd) {
            (Some(question), _) => self.ask(&question, &mut decision),
            (None, Err(why)) if route.releases.unresolved().is_empty() => why.into(),
            (None, _) => {
                Wait::transient("waiting for a node to be Ready, to ask it for the releases on the way")
            }
        };
        decision.note_wait(&wait);
        let phase = if wait.is_blocked() { RolloutPhase::Blocked } else { RolloutPhase::Waiting };
        decision.with(phase, format!("{tally}; {wait}"))
    }

    /// Adds to the run's releases those of minor versions that neither it nor the spec has.
    pub(super) fn remember<'v>(&self, run: &mut Run, releases: impl IntoIterator<Item = &'v Version>) {
        for release in releases {
            if !self.upgrade.spec.via.iter().chain(&run.via).any(|it| it.minor() == release.minor()) {
                run.via.push(release.clone());
            }
        }
        run.via.sort_by(Version::cmp_release);
    }

    /// Deletes the pods of questions that are no longer asked.
    pub(super) fn spent_questions(&self, is_behind: bool) -> impl Iterator<Item = Write> {
        let is_stopped =
            is_behind || matches!(self.upgrade.phase(), RolloutPhase::Halted | RolloutPhase::Paused);
        let open = self.question().map(|it| it.id).filter(|id| !is_stopped && self.failure_of(id).is_none());
        let is_spent = move |id: &String| id.ends_with(&self.upgrade.id.uid) && Some(id) != open.as_ref();
        let pods = self.cluster.agents.iter().flat_map(|pods| pods.iter());
        let spent = pods.filter(move |pod| !pod.terminating && pod.update.as_ref().is_some_and(&is_spent));
        spent.map(|pod| Kind::AgentPod.delete(&pod.id))
    }

    fn failure_of(&self, question: &str) -> Option<&str> {
        self.run.unanswered.as_ref().filter(|it| it.question == question).map(|it| &*it.message)
    }

    fn question(&self) -> Option<Question> {
        let route = self.route.as_ref().ok().filter(|_| !self.upgrade.is_aborted())?;
        let channels = Some(route.releases.unresolved()).filter(|it| !it.is_empty())?;
        let host = route
            .selected
            .iter()
            .copied()
            .filter(|node| node.ready && node.unfit.is_none())
            .find_map(host_of)?;
        let retry = self.upgrade.annotations().get(names::RETRY);
        let mut hasher = DefaultHasher::new();
        let asked: Vec<_> = channels.iter().map(Channel::to_string).collect();
        (&self.run.id, self.upgrade.metadata.generation, retry, &host.name, asked).hash(&mut hasher);
        Some(Question {
            id: format!("{:08x}-{}", hasher.finish() >> 32, self.upgrade.id.uid),
            host,
            channels,
        })
    }

    fn ask(&self, Question { id, host, channels }: &Question, decision: &mut Decision) -> Wait {
        if let Some(failure) = self.failure_of(id) {
            return Wait::blocked(failure);
        }
        let pods = match &self.cluster.agents {
            Ok(pods) => pods,
            Err(why) => return why.into(),
        };
        let asking = format!("asking {} for {}", host.name, words::newest_of(channels));
        for attempt in 0..=RESTARTS {
            let name = delivery::pod_name(id, &host.name, Step::Resolve, attempt);
            let key = Key::new(&*self.cluster.agent_namespace, name);
            let pod = pods.get(&key);
            let timeout = self.procedure.timeouts.step;
            let deadline = time::after(pod.and_then(|pod| pod.created).unwrap_or(self.now), timeout);
            let overdue = (self.now >= deadline).then_some(timeout.into());
            let report = match delivery::progress(pod.map(|pod| &pod.view), Step::Resolve, attempt, overdue) {
                Progress::Replace => continue,
                Progress::NotStarted => {
                    let Some(delivery) = self.snapshot.delivery else {
                        return Wait::transient("waiting for a Refit that was given --agent-image");
                    };
                    let owner = self.upgrade.controller_owner_ref(&());
                    let task = Task { attempt, owner, ..resolve::task(id, host, channels, &self.procedure) };
                    decision.writes.push(Kind::AgentPod.create(&key, json!(delivery.pod(&task)), None));
                    break;
                }
                Progress::Running(None) => return Wait::until(deadline, asking),
                Progress::Running(Some(complaint)) => {
                    return Wait::until(deadline, format!("{asking}: {complaint}"));
                }
                Progress::Refused(why) => Report::new(Outcome::Untouched, why),
                Progress::Ended(report) => report,
            };
            let Some(run) = &mut decision.status.run else { break };
            run.unanswered = None;
            match resolve::releases(&host.name, channels, report) {
                Ok(releases) => self.remember(run, &releases),
                Err(error) => {
                    let message =
                        format!("{error}; name them with --via (via), or run `refit resume` to ask again");
                    run.unanswered = Some(Unanswered { question: id.clone(), message: message.clone() });
                    return Wait::blocked(message);
                }
            }
            break;
        }
        Wait::transient(asking)
    }
}

fn host_of(node: &Cached<Node>) -> Option<Host> {
    let role = if node.is_control_plane() { NodeRole::ControlPlane } else { NodeRole::Worker };
    Some(Host { name: node.name().into(), role, version: node.version.clone().ok()? })
}
