//! The role of a scale set's system-assigned identity.

use refit_azure::model::{RoleGrant, ScaleSet};
use refit_azure::{InvalidId, Kind, ResourceId, Write};

use super::Draft;
use crate::scale_sets::azure::{Outcome, answer};
use crate::scale_sets::halt::Halt;
use crate::scale_sets::view::{PoolSpec, Role};

pub fn id(role: &Role) -> Result<ResourceId, InvalidId> {
    role.scope.trim_end_matches('/').parse::<ResourceId>()?.child(Kind::RoleAssignment, &role.name)
}

pub fn assign(draft: &mut Draft<'_>, spec: &PoolSpec, set: &ScaleSet) -> Result<(), Halt> {
    let (Some(role), Some(principal)) = (&spec.system_assigned_identity_role, &set.identity.principal_id)
    else {
        return Ok(());
    };
    let (id, azure) = (id(role)?, &draft.snapshot.azure);
    let failed = |message| Err(Halt::blocked("RoleAssignmentFailed", message));
    match answer(azure.fresh(draft.now)?.role.as_ref(), &id)? {
        Some(grant) if grant.principal_id.eq_ignore_ascii_case(principal) => Ok(()),
        Some(_) => failed(format!(
            "the role assignment {} is another identity's; change spec.systemAssignedIdentityRole.name",
            role.name
        )),
        // Azure already has the same grant under another name.
        None if azure.attempts.get(&id).is_some_and(|attempt| attempt.outcome == Outcome::Succeeded) => {
            Ok(())
        }
        None => {
            let grant =
                RoleGrant { principal_id: principal.clone(), role_definition_id: role.definition_id.clone() };
            draft.send(Write::assign_role(&id, &grant), "give the scale set's identity its role".to_owned());
            azure.failure(&id).map_or(Ok(()), |(_, error)| failed(format!("cannot assign the role: {error}")))
        }
    }
}
