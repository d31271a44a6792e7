//! The AzureMachinePoolMachine for a new member, from which Cluster API makes a Machine.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use refit_cluster_api::names::CLUSTER_NAME;
use refit_runtime::{Cached, Kind};
use serde_json::json;

use super::Draft;
use crate::machine_pool::MachinePool;
use crate::scale_sets::azure::{Member, slug};
use crate::scale_sets::effect::{Effect, Target};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::names::{
    API_VERSION, CHILD_FINALIZER, CHILD_KIND, MACHINE_POOL_LABEL, OWNED, POOL_KIND, POOL_LABEL,
};
use crate::scale_sets::snapshot::Place;

pub fn create(draft: &mut Draft<'_>, place: &Place<'_>, machine_pool: &Cached<MachinePool>, member: &Member) {
    let (pool, cluster) = (draft.pool, place.cluster.name());
    let key = pool.id.key.beside(format!("{}-{}", pool.name(), slug(&member.id)));
    if draft
        .snapshot
        .children
        .iter()
        .any(|all| all.get(&key).is_some() || all.unreadable().contains_key(&key))
    {
        let message =
            format!("the {CHILD_KIND} {} is unreadable or another pool's; repair or delete it", key.name);
        return draft.note(Err(Halt::blocked("ForeignMachine", message)));
    }
    let object = json!({
        "metadata": {
            "labels": {
                CLUSTER_NAME: cluster,
                POOL_LABEL: label_value(pool.name()),
                MACHINE_POOL_LABEL: label_value(machine_pool.name()),
                cluster: OWNED,
            },
            "finalizers": [CHILD_FINALIZER],
            "ownerReferences": [{
                "apiVersion": API_VERSION,
                "kind": POOL_KIND,
                "name": pool.name(),
                "uid": pool.id.uid,
                "blockOwnerDeletion": true,
            }],
        },
        "spec": {"providerID": member.id.provider_id(), "instanceID": member.id.name()},
    });
    draft.push(Effect::Write(Target::Child.create(&key, object, None)));
}

/// Cluster API's stand-in for a name that is too long for a label: its 32-bit FNV-1a hash.
fn label_value(name: &str) -> String {
    if name.len() <= 63 {
        return name.to_owned();
    }
    let hash =
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("hash_{}_z", BASE64_URL_SAFE_NO_PAD.encode(hash.to_be_bytes()))
}
