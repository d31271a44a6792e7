//! Whether Refit and the Karpenter beside it have the same goal. The claims' hashes are the evidence.

use refit_runtime::Table;

use super::goal;
use crate::kinds::{NodeClaim, NodeClass};
use crate::{Mode, Recipe, Settings};

/// Says so if the newest claim's hash is not the one that Refit computes.
///
/// An older claim proves nothing: its hash may predate a change of Karpenter's settings, or be Refit's own.
pub fn disagreement(
    settings: &Settings,
    claims: &Table<NodeClaim>,
    classes: &Table<NodeClass>,
) -> Option<String> {
    if settings.options.mode == Mode::Own {
        return None;
    }
    let hashed = claims.iter().filter(|claim| !claim.deleting).filter_map(|claim| {
        let class = classes.iter().find(|class| Some(class.name()) == claim.class.as_deref())?;
        Some((claim, claim.update_hash.as_ref()?, class))
    });
    let mut witnesses: Vec<_> = hashed.collect();
    // A machine's hash leaves out the identities, so it cannot vouch for a VM's.
    let rank = |claim: &NodeClaim| (claim.machine_id.is_none(), claim.created);
    let best = witnesses.iter().map(|(claim, ..)| rank(claim)).max()?;
    witnesses.retain(|(claim, ..)| rank(claim) == best);
    let any_matches = |recipe| {
        witnesses
            .iter()
            .any(|&(claim, hash, class)| *hash == goal::hash(recipe, settings, claim, &class.spec.tags))
    };
    if any_matches(settings.options.recipe) {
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
    Some(format!(
        "the newest NodeClaim lacks the hash that Refit computes, so Refit leaves alone all that lack it. {cause}"
    ))
}
