//! Hosts that take their time over a step, go on without their pod, and keep a journal.

use std::collections::{BTreeMap, BTreeSet};

use refit_protocol::{Outcome, Report, Request, Step};

use super::faults::Fault;
use super::run::Simulation;
use crate::fixtures::request_in;

#[derive(Default)]
pub struct Hosts(BTreeMap<String, Host>);

#[derive(Default)]
struct Host {
    work: Option<Request>,
    /// The NodeUpdates for which it has staged.
    staged: BTreeSet<String>,
    /// By NodeUpdate and step.
    answers: BTreeMap<(String, String), String>,
    /// Its kubelet does not run, for a reason other than `work`.
    down: bool,
    /// Only a person brings it back.
    broken: bool,
}

impl Hosts {
    /// The nodes whose hosts are being changed, each with the UID of its NodeUpdate.
    pub fn changing(&self) -> Vec<(&str, &str)> {
        let work = self.0.values().filter_map(|host| host.work.as_ref());
        work.map(|work| (&*work.node, &*work.id)).collect()
    }

    pub fn replace(&mut self, node: &str) {
        self.0.remove(node);
    }
}

impl Simulation {
    pub fn move_host(&mut self) -> bool {
        let working = self.hosts.changing().into_iter().map(|(node, _)| (node.to_owned(), None));
        let waiting = self.world.all("AgentPod").filter(|pod| pod["status"].is_null()).filter_map(|pod| {
            let node = pod["spec"]["nodeName"].as_str()?;
            let is_free = self.hosts.0.get(node).is_none_or(|host| !host.down && host.work.is_none());
            let name = pod["metadata"]["name"].as_str()?;
            (is_free && !self.world.get("Node", node).is_null())
                .then(|| (node.to_owned(), Some(name.to_owned())))
        });
        match self.rng.choice(working.chain(waiting).collect::<Vec<_>>()) {
            Some((_, Some(pod))) => self.run_pod(&pod),
            Some((node, None)) => self.finish_work(&node),
            None => return false,
        }
        true
    }

    fn run_pod(&mut self, pod: &str) {
        let request = request_in(self.world.get("AgentPod", pod));
        let (node, step) = (request.node.clone(), request.step);
        let host = self.hosts.0.entry(node.clone()).or_default();
        let key = (request.id.clone(), step.to_string());
        // A restore that is asked for anew is tried anew.
        let answer =
            if step == Step::Restore { host.answers.remove(&key) } else { host.answers.get(&key).cloned() };
        let message = if let Some(answer) = answer {
            answer
        } else if matches!(step, Step::Stage | Step::Resolve) {
            host.staged.insert(request.id.clone());
            self.world.carry_out(&request).unwrap()
        } else if host.staged.contains(&request.id) {
            host.work = Some(request);
            if self.rng.bool() {
                self.world.set_ready(&node, false);
            }
            return self.tell(format!("  {node} begins the step {step}"));
        } else {
            Report::new(Outcome::Untouched, "nothing is staged for this update").encode()
        };
        self.world.end_agent(pod, &message);
        self.tell(format!("  {pod} ends"));
    }

    fn finish_work(&mut self, node: &str) {
        let host = self.hosts.0.get_mut(node).unwrap();
        let request = host.work.take().unwrap();
        let message = self.world.carry_out(&request);
        let outcome = message.as_ref().map(|it| Report::decode(it).ok().map(|report| report.outcome));
        host.broken |= matches!(outcome, None | Some(Some(Outcome::Broken)));
        host.down |= outcome.is_none();
        host.answers.extend(message.map(|message| ((request.id, request.step.to_string()), message)));
        let ready = !host.down;
        self.show_ready(node, ready);
        self.tell(format!("  {node} ends the step {}: {outcome:?}", request.step));
    }

    /// Takes a node down, or more often brings one back.
    pub fn flicker(&mut self, node: &str) {
        let down =
            self.hosts.0.iter().find(|(_, host)| host.down && !host.broken).map(|(name, _)| name.clone());
        let node = down.filter(|_| self.rng.u8(..4) > 0).unwrap_or_else(|| node.to_owned());
        let host = self.hosts.0.entry(node.clone()).or_default();
        if !host.broken {
            host.down = !host.down;
            let ready = !host.down;
            self.show_ready(&node, ready);
            self.tell_trouble(Fault::NodeFlickers, format!("{node} is Ready: {ready}"));
        }
    }

    pub fn repair_hosts(&mut self) {
        self.world.hosts.clear();
        self.world.unwell.clear();
        for node in self.world.names("Node") {
            let host = self.hosts.0.entry(node.clone()).or_default();
            (host.down, host.broken) = (false, false);
            self.show_ready(&node, true);
        }
    }

    fn show_ready(&mut self, node: &str, ready: bool) {
        if (self.world.get("Node", node)["status"]["conditions"][0]["status"] == "True") != ready {
            self.world.set_ready(node, ready);
        }
    }
}
