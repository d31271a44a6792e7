//! What people do while an upgrade runs, and to get it going again.

use jiff::SignedDuration;
use refit_api::names;
use refit_cluster_api::names as capi;
use serde_json::{Value, json};

use super::plot::{Trigger, one_in};
use super::promises::Verdict;
use super::run::Simulation;
use crate::fixtures::{NEW, OLD, control_plane_spec, node};
use crate::observe::Node;
use crate::triggers::eks_anywhere::names::{UNPAUSE, WORKERS_NEED_UPGRADE};

/// A patch release after the first target.
const NEWER: &str = "v1.34.4";
/// Too old to reach the target in one step.
const ANCIENT: &str = "v1.32.9";
const UPGRADE: &str = "ClusterUpgrade";
const DEPLOYMENT: &str = "MachineDeployment";
const USERS: &str = "the user's";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Pause,
    Abort,
    RollBack,
    Resume,
    EditBudget,
    EditVersion,
    /// A new command, or a new selector, replaces the run.
    ReplaceRun,
    AskTwice,
    DeleteRequest,
    DeleteUpdate,
    DeleteAgentPod,
    Cordon,
    MarkMachine,
    ForbidEvictions,
    ReplaceNode,
}

impl Act {
    pub const ALL: [Self; 15] = [
        Self::Pause,
        Self::Abort,
        Self::RollBack,
        Self::Resume,
        Self::EditBudget,
        Self::EditVersion,
        Self::ReplaceRun,
        Self::AskTwice,
        Self::DeleteRequest,
        Self::DeleteUpdate,
        Self::DeleteAgentPod,
        Self::Cordon,
        Self::MarkMachine,
        Self::ForbidEvictions,
        Self::ReplaceNode,
    ];
}

impl Simulation {
    pub fn act(&mut self, act: Act) -> Verdict {
        // Whoever stops an upgrade mostly lets it go on before long, or little would ever happen.
        let stops = matches!(act, Act::Pause | Act::Abort | Act::RollBack | Act::DeleteRequest);
        let act = if stops && self.rng.bool() { Act::Resume } else { act };
        if act == Act::ReplaceNode {
            let name = format!("w{}", self.rng.usize(1..=self.plot.workers));
            let ancient = self.plot.trigger == Trigger::ClusterUpgrade && one_in(&mut self.rng, 4);
            let version = if ancient { ANCIENT } else { OLD };
            let needs = self.plot.needs(&mut self.rng, &name);
            self.world.needs.insert(name.clone(), needs);
            return self.replace_node(&name, if self.plot.has_version { version } else { NEW });
        }
        let revision = self.world.revision;
        if let Some(detail) = self.try_to(act).filter(|_| self.world.revision != revision) {
            self.tell_trouble(act, detail);
        }
        Ok(())
    }

    fn try_to(&mut self, act: Act) -> Option<String> {
        let (trigger, target) = (self.plot.trigger, self.plot.target);
        let on_upgrade = trigger == Trigger::ClusterUpgrade || (trigger == Trigger::Both && self.rng.bool());
        match act {
            Act::Pause if on_upgrade => self.annotate_any(UPGRADE, &json!({names::PAUSED: "true"})),
            Act::Pause => {
                let kind = self.rng.choice(["Cluster", "Machine", DEPLOYMENT])?;
                self.annotate_any(kind, &json!({capi::PAUSED: USERS}))
            }
            Act::Abort if on_upgrade => self.annotate_any(UPGRADE, &json!({names::ABORTED: "true"})),
            Act::Abort => self.annotate_any(DEPLOYMENT, &json!({WORKERS_NEED_UPGRADE: null})),
            Act::RollBack => {
                let request = self.go_on(Some(if self.plot.has_version { target } else { "true" }));
                self.annotate_any(UPGRADE, &request)
            }
            Act::Resume => {
                self.resume();
                Some(String::new())
            }
            Act::EditBudget => {
                let kind = if on_upgrade { UPGRADE } else { "UpgradePolicy" };
                let spec = json!({"spec": {"maxUnavailable": self.rng.usize(1..=2)}});
                self.patch_any(kind, &spec)
            }
            Act::EditVersion if trigger == Trigger::ClusterUpgrade => {
                (self.plot.target, self.plot.has_version) = (NEWER, true);
                self.patch_any(UPGRADE, &json!({"spec": {"version": NEWER}}))
            }
            Act::EditVersion if trigger == Trigger::Annotation => {
                self.plot.target = NEWER;
                self.world.annotate_workers(NEWER);
                Some(NEWER.into())
            }
            Act::ReplaceRun => {
                let token = format!("run-{}", self.steps);
                let all = json!({"matchExpressions": [{"key": token, "operator": "DoesNotExist"}]});
                let edits = [
                    json!({"metadata": {"annotations": {names::RUN: token}}}),
                    json!({"spec": {"nodeSelector": all}}),
                ];
                let edit = self.rng.choice(edits)?;
                self.patch_any(UPGRADE, &edit)
            }
            Act::AskTwice if on_upgrade && self.world.get(UPGRADE, "second").is_null() => {
                self.world.upgrade("second", &self.plot.request());
                Some(String::new())
            }
            Act::DeleteRequest if on_upgrade => self.delete_any(UPGRADE),
            Act::DeleteRequest => {
                let kind =
                    self.rng.choice(["MachineDeploymentUpgrade", "ControlPlaneUpgrade", "NodeUpgrade"])?;
                self.delete_any(kind)
            }
            Act::DeleteUpdate => self.delete_any("NodeUpdate"),
            Act::DeleteAgentPod => self.delete_any("AgentPod"),
            Act::Cordon => {
                let cordoned = self.rng.choice(self.world.cordoned()).filter(|_| !one_in(&mut self.rng, 3));
                let spec = json!({"spec": {"unschedulable": cordoned.is_none().then_some(true)}});
                let node = cordoned.or_else(|| self.rng.choice(self.world.names("Node")))?;
                self.world.patch("Node", &node, &spec);
                Some(format!("{node} {spec}"))
            }
            Act::MarkMachine => {
                let marks = [
                    ("Machine", capi::SKIP_REMEDIATION),
                    ("Machine", capi::BLOCK_MOVE),
                    ("MachineHealthCheck", capi::PAUSED),
                ];
                let (kind, mark) = self.rng.choice(marks)?;
                let name = self.rng.choice(self.world.names(kind))?;
                self.world.annotation(kind, &name, mark).is_empty().then(|| {
                    self.world.annotate(kind, &name, &json!({mark: USERS}));
                    format!("{name} {mark}")
                })
            }
            Act::ForbidEvictions => {
                let spec = json!({"spec": {"minAvailable": self.rng.usize(2..=3)}});
                self.patch_any("Budget", &spec)
            }
            Act::EditVersion | Act::AskTwice | Act::ReplaceNode => None,
        }
    }

    /// Asks for whatever is not being asked for.
    pub fn ask_for_upgrade(&mut self) {
        let (trigger, target) = (self.plot.trigger, self.plot.target);
        if trigger.has_upgrade() && self.world.get(UPGRADE, "up").is_null() {
            self.world.upgrade("up", &self.plot.request());
        }
        if !trigger.has_annotation() {
            return;
        }
        self.world.annotate_workers(target);
        if self.world.get(DEPLOYMENT, "md")["spec"]["paused"].is_null() {
            // As `refit upgrade` does, or by hand.
            let unpause = self.rng.bool().then_some("true");
            let edit = json!({"metadata": {"annotations": {UNPAUSE: unpause}}, "spec": {"paused": true}});
            self.world.patch(DEPLOYMENT, "md", &edit);
        }
        if self.world.get("KubeadmControlPlane", "planes")["spec"]["version"] == OLD {
            self.world.annotate_control_plane(&control_plane_spec(NEW, "3.5.2", "new"));
        }
    }

    fn resume(&mut self) {
        self.ask_for_upgrade();
        let request = self.go_on(None);
        for name in self.world.names(UPGRADE) {
            self.world.annotate(UPGRADE, &name, &request);
        }
        for kind in ["Cluster", "Machine", DEPLOYMENT] {
            for name in self.world.names(kind) {
                if self.world.annotation(kind, &name, capi::PAUSED) == USERS {
                    self.world.annotate(kind, &name, &json!({capi::PAUSED: null}));
                }
            }
        }
    }

    pub fn has_worker_to_restore(&self) -> bool {
        let mut statuses = self.world.all("NodeUpdate").map(|update| &update["status"]);
        statuses.any(|status| status["failure"].is_string() && status["phase"] != "Restored")
    }

    /// Only what the statuses and the manual ask for.
    pub fn repair(&mut self) -> Verdict {
        self.repair_hosts();
        let reboots = self.plot.policy["reboot"] == true || self.plot.maintains();
        let reboots_undrained = reboots && self.plot.policy["drain"]["mode"] == "never";
        self.world.patch(
            "Budget",
            "web",
            &json!({"spec": {"minAvailable": if reboots_undrained { 0 } else { 2 }}}),
        );
        for name in self.world.nodes_that(Node::is_cordoned_by_user) {
            self.world.patch("Node", &name, &json!({"spec": {"unschedulable": null}}));
        }
        for name in self.world.names(UPGRADE) {
            self.world.patch(UPGRADE, &name, &json!({"spec": {"version": self.plot.request()["version"]}}));
        }
        for name in self.world.names("NodeUpdate") {
            let update = self.world.get("NodeUpdate", &name);
            let stalled = update["status"]["conditions"][1]["type"] == "Stalled";
            if stalled && update["spec"]["clusterRef"].is_object() {
                self.world.delete("NodeUpdate", &name);
            }
        }
        self.enter_what_a_deleted_upgrade_applied();
        self.resume();
        self.check(None)
    }

    /// As the control plane's problem asks.
    fn enter_what_a_deleted_upgrade_applied(&mut self) {
        let planes = self.world.get("KubeadmControlPlane", "planes").clone();
        let problem = planes["metadata"]["annotations"][names::PROBLEM].as_str().unwrap_or_default();
        let Some((_, machines)) = problem.split_once("edit the KubeadmConfig of Machine") else { return };
        let wanted = &planes["spec"]["kubeadmConfigSpec"];
        let spec = json!({"clusterConfiguration": wanted["clusterConfiguration"], "files": wanted["files"]});
        for node in machines.split([' ', ',']).filter_map(|word| word.strip_prefix("m-")) {
            self.world.patch("KubeadmConfig", node, &json!({"spec": spec}));
        }
    }

    pub fn approve_canaries(&mut self) -> Verdict {
        for kind in [UPGRADE, "UpgradePolicy"].into_iter().filter(|_| self.plot.policy["canary"].is_object())
        {
            for name in self.world.names(kind) {
                let run = serde_json::from_value(self.world.get(kind, &name)["status"]["run"].clone());
                let run = run.map_or(self.plot.target.to_owned(), |run: refit_api::Run| run.promotion());
                self.world.annotate(kind, &name, &json!({names::PROMOTED: run}));
            }
        }
        self.tell("canaries are accepted");
        self.check(None)
    }

    /// Another host joins under the same name, and with a Machine of the same name.
    fn replace_node(&mut self, name: &str, version: &str) -> Verdict {
        self.tell_trouble(Act::ReplaceNode, format!("{name} at {version}"));
        self.world.delete("Node", name);
        self.hosts.replace(name);
        self.world.hosts.remove(name);
        for kind in ["Pod", "AgentPod"] {
            for pod in self.world.names(kind) {
                if self.world.get(kind, &pod)["spec"]["nodeName"] == name {
                    self.world.delete(kind, &pod);
                }
            }
        }
        let machine = format!("m-{name}");
        if self.world.get("Machine", &machine).is_null() {
            self.world.add("Node", node(name, version, false));
            return Ok(());
        }
        self.world.delete("Machine", &machine);
        self.check(None)?;
        // No machine is provisioned sooner.
        self.pass_time(SignedDuration::from_mins(1))?;
        self.world.add("Node", node(name, version, false));
        self.world.add_machine(name, capi::DEPLOYMENT_NAME, "md");
        self.plot.name_machine(&mut self.world, name);
        Ok(())
    }

    /// As `refit resume` and `refit rollback` annotate.
    fn go_on(&self, back_from: Option<&str>) -> Value {
        let token = self.steps.to_string();
        json!({names::PAUSED: null, names::ABORTED: null, names::RETRY: token, names::ROLLBACK: back_from})
    }

    fn annotate_any(&mut self, kind: &str, annotations: &Value) -> Option<String> {
        self.patch_any(kind, &json!({"metadata": {"annotations": annotations}}))
    }

    fn patch_any(&mut self, kind: &str, patch: &Value) -> Option<String> {
        let name = self.rng.choice(self.world.names(kind))?;
        self.world.patch(kind, &name, patch);
        Some(format!("{kind} {name} {patch}"))
    }

    fn delete_any(&mut self, kind: &str) -> Option<String> {
        let name = self.rng.choice(self.world.names(kind))?;
        self.world.delete(kind, &name);
        Some(format!("{kind} {name}"))
    }
}
