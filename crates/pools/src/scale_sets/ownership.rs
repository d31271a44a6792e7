//! Whether the scale set that a pool's name leads to is the pool's to change and delete.

use refit_azure::{Kind, ResourceId, Tags};
use refit_runtime::Cached;

use super::azure::Survey;
use super::halt::Halt;
use super::names::{OWNED, OWNER_TAG};
use super::snapshot::{Place, Snapshot};
use super::view::Pool;

/// An edit can lead a pool to another scale set, whose VMs would then take the places of its machines.
pub fn ensure_unmoved(snapshot: &Snapshot, pool: &Cached<Pool>, place: &Place<'_>) -> Result<(), Halt> {
    let recorded = ResourceId::from_provider_id(&pool.spec.provider_id).ok();
    match recorded.filter(|old| old.kind() == Some(Kind::ScaleSet) && *old != place.set) {
        Some(old) if !snapshot.children_of(&pool.id.key)?.is_empty() => Err(Halt::invalid(format!(
            "the pool's machines are in {old}, but it now leads to {}; \
             undo the change to osType, or to the cluster's subscription or resource group",
            place.set
        ))),
        _ => Ok(()),
    }
}

/// A resource group can hold anyone's scale sets, and two Windows pools can shorten to one name.
pub fn ensure_ours(
    snapshot: &Snapshot,
    pool: &Cached<Pool>,
    place: &Place<'_>,
    survey: &Survey,
) -> Result<(), Halt> {
    let taken = |by: String| {
        let set = place.set.name();
        Err(Halt::invalid(format!("the scale set {set} {by}; give this pool another name")))
    };
    let id = place.set.provider_id();
    let claims = |pool: &Cached<Pool>| pool.spec.provider_id.eq_ignore_ascii_case(&id);
    let neighbours = snapshot.pools.iter().flat_map(|pools| pools.in_namespace(&pool.id.key.namespace));
    let first =
        neighbours.filter(|it| claims(it)).min_by_key(|it| (it.metadata.creation_timestamp, it.name()));
    if let Some(first) = first.filter(|first| first.name() != pool.name()) {
        return taken(format!("belongs to the pool {}", first.name()));
    }

    let Some(set) = &survey.set else { return Ok(()) };
    let own_tag = format!("{OWNER_TAG}{}", place.cluster.name());
    if set.spec.tags.as_ref().is_some_and(|tags| tags.get(&own_tag).is_some()) {
        return Ok(());
    }
    let tags = set.spec.tags.iter().flat_map(Tags::iter);
    match tags.filter(|tag| tag.1 == OWNED).find_map(|tag| tag.0.strip_prefix(OWNER_TAG)) {
        Some(other) => taken(format!("belongs to the cluster {other}")),
        None if claims(pool) => Ok(()),
        None => taken(format!("already exists without the tag {own_tag}={OWNED}")),
    }
}
