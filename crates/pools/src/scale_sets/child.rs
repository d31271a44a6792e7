//! Plans for one AzureMachinePoolMachine: reports on its VM and its Node, and deletes the VM at the end.

use jiff::Timestamp;
use refit_azure::model::ProvisioningState;
use refit_azure::{Kind, Method, Write};
use refit_cluster_api::Machine;
use refit_runtime::{Cached, Edit, Key, Plan};

use super::azure::{Build, Member};
use super::conditions::Severity;
use super::effect::{Effect, RECORD_OPERATION, Target};
use super::halt::Halt;
use super::image::Image;
use super::names::{
    BOOTSTRAP_SUCCEEDED, CHILD_FINALIZER, DELETE_MACHINE, DELETE_MACHINE_COPIED, NODE_HEALTHY, POOL_KIND,
    READY, VM_RUNNING,
};
use super::operations::Service;
use super::ownership;
use super::snapshot::{Owners, Snapshot, find};
use super::view::{Child, ChildStatus, NodeRef, Pool};
use crate::nodes::Node;

const VM_FAILED: &str = "Azure VM state is Failed";

struct Draft<'a> {
    snapshot: &'a Snapshot,
    child: &'a Cached<Child>,
    now: Timestamp,
    edit: Edit,
    status: ChildStatus,
    /// What follows the edit.
    plan: Plan<Effect>,
}

pub fn plan(snapshot: &Snapshot, key: &Key, now: Timestamp) -> Plan<Effect> {
    let Some(child) = snapshot.children.iter().find_map(|children| children.get(key)) else {
        return Plan::default();
    };
    let edit = Edit::of(&child.id);
    let status = child.status.clone();
    let mut draft = Draft { snapshot, child, now, edit, status, plan: Plan::default() };
    // The pool's status says what holds its children back.
    let _ = draft.decide();

    let Draft { mut edit, mut status, mut plan, .. } = draft;
    if status.conditions != child.status.conditions {
        status.conditions.summarize(now);
    }
    edit.update_status(&child.status, &status, || match status.conditions.get(READY) {
        _ if status.conditions == child.status.conditions && status.operations != child.status.operations => {
            RECORD_OPERATION.to_owned()
        }
        Some(ready) if ready.status != "True" => format!("report {}", ready.reason),
        _ if status.latest_model_applied => "report Ready".to_owned(),
        _ => "report Ready, on an old model".to_owned(),
    });
    plan.effects.splice(..0, edit.into_write(Target::Child).map(Effect::Write));
    plan
}

impl Draft<'_> {
    fn decide(&mut self) -> Result<(), Halt> {
        let (snapshot, child) = (self.snapshot, self.child);
        let pool = find(&snapshot.pools, POOL_KIND, &child.id.key.beside(child.pool().unwrap_or_default()))?;
        let owners = match pool {
            Some(pool) => snapshot.owners_of_pool(pool)?,
            // Children carry no filter label, so only the Cluster can say whose an orphan is.
            None => snapshot.owners(&child.id.key, &child.metadata)?,
        };
        let Some(owners) = owners.filter(|owners| !owners.paused && !child.metadata.is_paused()) else {
            return Ok(());
        };
        let is_deleting = child.metadata.is_deleting();
        // The VM goes with its scale set.
        let Some(pool) = pool.filter(|pool| !(is_deleting && pool.metadata.is_deleting())) else {
            self.edit.hold_finalizer(&child.metadata, CHILD_FINALIZER, false);
            return Ok(());
        };
        if child.metadata.owner("Machine").is_none() || pool.metadata.is_deleting() {
            return Ok(());
        }
        self.edit.hold_finalizer(&child.metadata, CHILD_FINALIZER, true);
        if let Some(machine) = snapshot.machine_of(child)? {
            self.mirror_delete_annotation(machine);
        }

        let place = snapshot.place(pool, owners)?.ok_or(Halt::NotRead)?;
        let survey = snapshot.survey(&place, self.now);
        // Trouble with Azure is no reason to hide what becomes of a Node.
        if let (Err(Halt::Held(_)), Some(resource)) = (&survey, &child.resource)
            && child.status.conditions.get(VM_RUNNING).is_none()
        {
            self.report_node(snapshot.node_of(resource)?);
        }
        let survey = survey?;
        ownership::ensure_unmoved(snapshot, pool, &place)?;
        ownership::ensure_ours(snapshot, pool, &place, survey)?;
        match survey.member_for(child) {
            Some(member) => {
                self.report_member(member, pool, owners);
                self.follow_deletion(member, pool);
                let node = snapshot.node_of(&member.id)?;
                self.report_node(node);
                self.spell_provider_id(member, node);
            }
            None if survey.missing_for(child).is_some() => self.report_missing(),
            None => {}
        }
        Ok(())
    }

    fn mirror_delete_annotation(&mut self, machine: &Machine) {
        let mark = machine.meta.annotation(DELETE_MACHINE).map(|_| "true");
        if mark.is_some() || !self.child.is_marked() {
            for key in [DELETE_MACHINE, DELETE_MACHINE_COPIED] {
                let stored = self.child.metadata.annotation(key);
                self.edit.annotate(key, stored, mark, "follow the Machine's delete annotation");
            }
        }
    }

    fn report_member(&mut self, member: &Member, pool: &Pool, owners: Owners<'_>) {
        let status = &mut self.status;
        status.provisioning_state = Some(member.state.to_string());
        if let Ok(image) = Image::of(pool, owners.machine_pool.and_then(|it| it.version.as_deref())) {
            let wanted = Build::new(image.key(), Some(&pool.spec.template.vm_size));
            status.latest_model_applied = !member.build.differs_from(&wanted);
        }

        // Cluster API takes these for final, and a VM can leave the state Failed.
        (status.failure_reason, status.failure_message) = (None, None);
        if member.state == ProvisioningState::Failed
            && self.child.status.provisioning_state != status.provisioning_state
            && !self.child.metadata.is_deleting()
        {
            self.edit.warn("FailedVMState", VM_FAILED);
        }

        if member.id.kind() != Some(Kind::ScaleSetInstance) {
            return;
        }
        let bootstrap = match member.bootstrap {
            Some(ProvisioningState::Creating) => {
                Err(Severity::Info.because("BootstrapInProgress", "VM bootstrapping"))
            }
            Some(ProvisioningState::Failed) => {
                Err(Severity::Info.because("BootstrapFailed", "VM bootstrapping failed"))
            }
            Some(ProvisioningState::Succeeded) => Ok(()),
            _ => return,
        };
        status.conditions.set(BOOTSTRAP_SUCCEEDED, bootstrap, self.now);
    }

    fn follow_deletion(&mut self, member: &Member, pool: &Cached<Pool>) {
        let azure = &self.snapshot.azure;
        let running = azure.running(&member.id, self.status.operations.on(Service::Members, &member.id));
        self.status.operations.keep(Service::Members, running.as_ref());
        if !self.child.metadata.is_deleting() {
            if member.state == ProvisioningState::Failed {
                let condition = Severity::Warning.because("VMProvisionFailed", VM_FAILED);
                return self.status.conditions.set(VM_RUNNING, Err(condition), self.now);
            }
            return self.status.conditions.remove(VM_RUNNING);
        }
        let condition = match azure.failure(&member.id) {
            Some((method, error)) => Service::Members.failed(method, error),
            None => Service::Members.pending(Method::Delete),
        };
        self.status.conditions.set(VM_RUNNING, Err(condition), self.now);
        self.status.provisioning_state = Some("Deleting".to_owned());
        if running.is_some() || member.state == ProvisioningState::Deleting {
            return;
        }
        let why = format!("delete the VM of {}, which Cluster API has let go", self.child.name());
        self.plan.wake_at = azure.not_before(&member.id, &why, self.now);
        if self.plan.wake_at.is_none() {
            let write = Write::delete(&member.id);
            let write = if member.id.kind() == Some(Kind::VirtualMachine) { write.forced() } else { write };
            self.plan.effects.push(Effect::Send { pool: pool.id.clone(), write, why });
        }
    }

    fn report_node(&mut self, node: Option<&Cached<Node>>) {
        let status = &mut self.status;
        status.ready = node.is_some_and(|node| node.ready);
        let verdict = match node {
            Some(node) => {
                let (name, uid) = (node.name().to_owned(), node.id.uid.clone());
                status.node_ref = Some(NodeRef { api_version: "v1".into(), kind: "Node".into(), name, uid });
                status.version = Some(node.kubelet_version.clone()).filter(|version| !version.is_empty());
                node.ready.then_some(()).ok_or(Severity::Warning.because("NodeConditionsFailed", ""))
            }
            None if status.node_ref.is_some() => Err(Severity::Error.because("NodeNotFound", "")),
            None if self.child.provider_id.is_empty() => Err(Severity::Info.because("WaitingForNodeRef", "")),
            None => Err(Severity::Info.because("NodeProvisioning", "")),
        };
        status.conditions.set(NODE_HEALTHY, verdict, self.now);
    }

    /// Cluster API compares provider IDs exactly. This also undoes an edit, which CAPZ's webhook would refuse.
    fn spell_provider_id(&mut self, member: &Member, node: Option<&Cached<Node>>) {
        let is_wrong = self.child.resource.as_ref() != Some(&member.id);
        let spelling = node
            .and_then(|node| node.provider_id.clone())
            .or_else(|| is_wrong.then(|| member.id.provider_id()));
        if let Some(spelling) =
            spelling.filter(|it| *it != self.child.provider_id && self.plan.effects.is_empty())
        {
            self.edit.set(&["spec", "providerID"], spelling, "correct the provider ID");
        }
    }

    /// Its VM is gone, or was never a member of this scale set.
    fn report_missing(&mut self) {
        let status = &mut self.status;
        let is_reported = status.provisioning_state.as_deref() == Some("Deleted");
        if !self.child.metadata.is_deleting() {
            status.ready = false;
            let condition = Severity::Error.because("VMNotFound", "the scale set has no such VM");
            status.conditions.set(VM_RUNNING, Err(condition), self.now);
        } else if is_reported {
            self.edit.hold_finalizer(&self.child.metadata, CHILD_FINALIZER, false);
        } else {
            (status.ready, status.provisioning_state) = (false, Some("Deleted".to_owned()));
            status.operations.keep(Service::Members, None);
            status.conditions.set(VM_RUNNING, Err(Service::Members.deleted()), self.now);
        }
    }
}
