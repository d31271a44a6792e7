//! Cluster API's part: it chooses machines, calls `UpdateMachine` on any replica, and reports versions.

use refit_cluster_api::names as capi;
use refit_runtime::Key;
use serde_json::{Value, json};

use super::plot::Trigger;
use super::promises::{self, Breach, Verdict};
use super::run::Simulation;
use crate::fixtures::{FLEET, NEW, Planned, v};
use crate::triggers::cluster_api::extension::update::{self, Verdict as Answer};

enum Chore {
    Mark(String),
    Call(String),
    ReportVersion,
}

fn is_marked(machine: &Value) -> bool {
    machine["metadata"]["annotations"][capi::UPDATE_IN_PROGRESS].is_string()
}

fn is_control_plane(machine: &Value) -> bool {
    machine["metadata"]["labels"][capi::CONTROL_PLANE_NAME].is_string()
}

impl Simulation {
    pub fn move_cluster_api(&mut self) -> Result<bool, Breach> {
        let chores = self.cluster_api_chores();
        match self.rng.choice(chores) {
            Some(Chore::Mark(machine)) => {
                self.world.mark_updating(&machine);
                self.tell(format!("  Cluster API marks {machine}"));
            }
            Some(Chore::Call(machine)) => self.call_hook(&machine)?,
            Some(Chore::ReportVersion) => {
                self.world.set_status("KubeadmControlPlane", "planes", &json!({"version": NEW}));
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    fn cluster_api_chores(&self) -> Vec<Chore> {
        let machines = || self.world.all("Machine");
        let mut chores = Vec::new();
        let plane = self.world.get("KubeadmControlPlane", "planes");
        if !plane.is_null()
            && plane["status"].is_null()
            && machines().filter(|it| is_control_plane(it)).all(|it| it["spec"]["version"] == NEW)
        {
            chores.push(Chore::ReportVersion);
        }
        if self.plot.trigger != Trigger::Hooks {
            return chores;
        }
        for machine in machines() {
            let name = machine["metadata"]["name"].as_str().unwrap().to_owned();
            let peers = machines().filter(|it| is_control_plane(it) == is_control_plane(machine));
            let budget = if is_control_plane(machine) { 1 } else { self.plot.budget };
            if is_marked(machine) {
                let is_answered = self.hook_calls.get(&name) == Some(&self.world.revision);
                chores.extend((!is_answered).then_some(Chore::Call(name)));
            } else if machine["spec"]["version"] != NEW && peers.filter(|it| is_marked(it)).count() < budget {
                chores.push(Chore::Mark(name));
            }
        }
        chores
    }

    fn call_hook(&mut self, machine: &str) -> Verdict {
        let replica = self.rng.usize(..2);
        if replica != self.leader {
            self.feed_standby(replica);
        }
        if self.replicas[replica].is_current(&self.past) {
            self.hook_calls.insert(machine.to_owned(), self.world.revision);
        }
        let caches = self.replicas[replica].caches.clone();
        let Ok(state) = caches.state() else { return Ok(()) };
        match update::decide(&Key::new(FLEET, machine), &v(NEW), &state) {
            Answer::Start(create) => {
                let Planned { text, requests } = (*create).into();
                self.land(&caches, &format!("[hook on replica {replica}] {text}"), &requests[0])?;
            }
            Answer::Done(message) => {
                self.tell(format!("[hook on replica {replica}] done: {message}"));
                promises::may_be_called_done(&caches, machine)?;
                let marks = json!({capi::UPDATE_IN_PROGRESS: null, capi::PENDING_HOOKS: null});
                self.world.annotate("Machine", machine, &marks);
            }
            Answer::Underway(_) | Answer::Stalled(_) => {}
        }
        Ok(())
    }
}
