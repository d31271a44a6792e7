//! Whether Refit and the Karpenter beside it have the same goal. The claims' hashes are the evidence.

use std::collections::HashSet;

use refit_runtime::{Key, Table};

use super::goal;
use crate::kinds::{NodeClaim, NodeClass};
use crate::{Mode, Recipe, Settings};

/// Says so if there are hashes, and none is the one that Refit computes.
pub fn disagreement(
    settings: &Settings,
    claims: &Table<NodeClaim>,
    classes: &Table<NodeClass>,
) -> Option<String> {
    if settings.options.mode == Mode::Own {
        return None;
    }
    let hashed = || {
        claims.iter().filter_map(|claim| {
            let class = classes.get(&Key::unscoped(claim.class.as_ref()?))?;
            Some((claim, claim.update_hash.as_ref()?, class))
        })
    };
    // A machine's hash leaves out the identities, so it cannot vouch for a VM's.
    let machines_only = hashed().all(|(claim, ..)| claim.machine_id.is_some());
    let any_matches = |recipe| {
        let mut tried = HashSet::new();
        hashed()
            .filter(|(claim, ..)| machines_only || claim.machine_id.is_none())
            .filter(|&(claim, hash, class)| tried.insert((class.name(), &claim.pool, hash)))
            .any(|(claim, hash, class)| *hash == goal::hash(recipe, settings, claim, &class.spec.tags))
    };
    if hashed().next().is_none() || any_matches(settings.options.recipe) {
        return None;
    }
    let cause = match Recipe::ALL.into_iter().find(|&recipe| any_matches(recipe)) {
        Some(recipe) => {
            format!("The recipe differs from Karpenter's: use --karpenter-hash={}", recipe.name())
        }
        None => "Unless Karpenter is about to update them, the recipe or settings differ from its own: \
                 compare CLUSTER_NAME, NODE_IDENTITIES and ADDITIONAL_TAGS"
            .to_owned(),
    };
    Some(format!("no NodeClaim has the hash that Refit computes, so Refit leaves them alone. {cause}"))
}
