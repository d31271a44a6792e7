//! What a pool's status says of its scale set.

use std::cmp::Ordering;

use refit_azure::model::ProvisioningState;
use refit_runtime::{Cached, Kind};
use serde_json::json;

use super::roster::Roster;
use super::{Draft, rollout};
use crate::machine_pool::MachinePool;
use crate::scale_sets::azure::{Build, state_of};
use crate::scale_sets::conditions::Severity;
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::image::Image;
use crate::scale_sets::names::{DESIRED_REPLICAS, MODEL_UPDATED, SCALE_SET_RUNNING};

pub fn report(draft: &mut Draft<'_>, roster: &Roster<'_>, machine_pool: &Cached<MachinePool>) {
    let Some(set) = &roster.survey.set else {
        draft.status.ready = Some(false);
        return;
    };
    if let Some(replicas) = set.spec.sku.as_ref().and_then(|sku| sku.capacity)
        && machine_pool.replicas_manager().is_some()
        && machine_pool.replicas != replicas.try_into().ok()
    {
        let write =
            Target::MachinePool.patch(&machine_pool.id, "patch", json!({"spec": {"replicas": replicas}}));
        draft.push(Effect::Write(write.noting(format!("record the autoscaler's {replicas} replicas"), None)));
    }
    let (status, now) = (&mut draft.status, draft.now);
    if roster.knows_nodes {
        status.replicas = Some(roster.seats.iter().filter(|seat| seat.has_ready_node()).count());
    }
    let info = |reason: &str, message: String| Err(Severity::Info.because(reason, message));

    let state = state_of(set);
    let (running, is_ready) = match state {
        ProvisioningState::Succeeded | ProvisioningState::Updating => (Ok(()), Some(true)),
        ProvisioningState::Creating => (info("ScaleSetCreating", String::new()), Some(false)),
        ProvisioningState::Deleting => (info("ScaleSetDeleting", String::new()), Some(false)),
        // Cluster API stops copying the list of IDs from a pool that is not ready.
        ProvisioningState::Failed => (info("ScaleSetProvisionFailed", String::new()), status.ready),
        other => (info(&other.to_string(), String::new()), status.ready),
    };
    status.ready = is_ready;
    status.conditions.set(SCALE_SET_RUNNING, running, now);

    let image = Image::of(draft.pool, machine_pool.version.as_deref()).ok();
    let wanted = Build::new(image.and_then(|image| image.key()), Some(&draft.pool.spec.template.vm_size));
    let (old, new): (Vec<_>, Vec<_>) =
        roster.seats.iter().partition(|seat| seat.member.build.differs_from(&wanted));
    let progress = format!("old model on {} of {} machines", old.len(), roster.seats.len());
    let model = match (old.len(), new.iter().filter(|seat| !seat.has_ready_node()).count()) {
        (0, _) if *state != ProvisioningState::Updating => Ok(()),
        (0, _) => info("ScaleSetModelOutOfDate", String::new()),
        (_, 0) => info("ScaleSetModelOutOfDate", progress),
        (_, unready) => {
            info("ScaleSetModelOutOfDate", format!("{progress}; waiting for {unready} new to be Ready"))
        }
    };
    // Without the Nodes, the message would change at every start.
    if roster.knows_nodes || model.is_ok() {
        status.conditions.set(MODEL_UPDATED, model, now);
    }

    let (ready, desired) = (status.replicas.unwrap_or_default(), rollout::desired(machine_pool));
    let count = format!("{ready} ready, {desired} desired");
    let scaling = match ready.cmp(&desired) {
        Ordering::Less => info("ScaleSetScalingUp", count),
        Ordering::Equal => Ok(()),
        Ordering::Greater => info("ScaleSetScalingDown", count),
    };
    let is_scaling = *state == ProvisioningState::Succeeded && scaling.is_err();
    status.provisioning_state =
        Some(if is_scaling { &ProvisioningState::Updating } else { state }.to_string());
    status.conditions.set(DESIRED_REPLICAS, scaling, now);
}
