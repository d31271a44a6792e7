//! What a claim's instance should have, and the hash that stands for it.

use std::collections::{BTreeMap, BTreeSet};

use refit_azure::{ResourceId, Tags};
use serde_json::{Map, Value, json};

use crate::kinds::NodeClaim;
use crate::{Recipe, Settings};

const CLUSTER_TAG: &str = "karpenter.azure.com_cluster";
const BILLING_TAG: &str = "compute.aks.billing";
const POOL_TAG: &str = "karpenter.sh_nodepool";
const MACHINE_CLAIM_TAG: &str = "karpenter.azure.com_aksmachine_nodeclaim";

/// Tags as Karpenter sees them: names that differ in letter case are different names.
pub type ExactTags = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Goal {
    pub hash: String,
    pub identities: BTreeSet<ResourceId>,
    /// Added by Refit, no longer wanted, and allowed to go.
    pub retired_identities: BTreeSet<ResourceId>,
    /// `None` for a recipe that has none.
    pub tags: Option<TagGoal>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagGoal {
    pub wanted: Tags,
    /// The names that users chose, and so may later drop.
    pub chosen: BTreeSet<String>,
    /// Names that an earlier goal had.
    pub retired: BTreeSet<String>,
}

impl Goal {
    pub fn new(settings: &Settings, name: &str, claim: &NodeClaim, class_tags: &ExactTags) -> Self {
        let recipe = settings.options.recipe;
        // AKS gives a machine its identities.
        let identities =
            if claim.machine_id.is_none() { settings.identities.clone() } else { BTreeSet::new() };
        let added = claim.added_identities.iter().filter_map(|id| id.parse().ok());
        let retired = |id: &ResourceId| settings.options.remove_identities && !identities.contains(id);
        let has_tags = recipe != Recipe::Identities;
        Self {
            hash: hash(recipe, settings, claim, class_tags),
            retired_identities: added.filter(retired).collect(),
            identities,
            tags: has_tags.then(|| TagGoal::new(settings, name, claim, class_tags)),
        }
    }
}

impl TagGoal {
    fn new(settings: &Settings, name: &str, claim: &NodeClaim, class_tags: &ExactTags) -> Self {
        let mut wanted: Tags = user_tags(settings, class_tags).collect();
        let chosen = wanted.iter().map(|(name, _)| name.to_owned()).collect();
        for (name, value) in fixed_tags(settings.options.recipe, settings, claim) {
            wanted.insert(&name, value);
        }
        if claim.machine_id.is_some() {
            wanted.insert(MACHINE_CLAIM_TAG, name);
        }
        let retired = claim.managed_tags.iter().filter(|name| wanted.get(name).is_none()).cloned().collect();
        Self { wanted, chosen, retired }
    }
}

/// Of two with one name, the later wins.
fn user_tags<'a>(
    settings: &'a Settings,
    class_tags: &'a ExactTags,
) -> impl Iterator<Item = (String, String)> {
    let both = settings.additional_tags.iter().chain(class_tags);
    both.map(|(name, value)| (name.replace('/', "_"), value.clone()))
}

fn fixed_tags(
    recipe: Recipe,
    settings: &Settings,
    claim: &NodeClaim,
) -> impl Iterator<Item = (String, String)> {
    let billing = (recipe == Recipe::Current).then(|| "linux".to_owned());
    let tags = [
        (CLUSTER_TAG, Some(settings.cluster.clone())),
        (BILLING_TAG, billing),
        (POOL_TAG, claim.pool.clone()),
    ];
    tags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)))
}

/// Bit for bit what Karpenter computes.
pub fn hash(recipe: Recipe, settings: &Settings, claim: &NodeClaim, class_tags: &ExactTags) -> String {
    let tags: ExactTags = match recipe {
        Recipe::Identities => ExactTags::new(),
        Recipe::V1_6 => settings.additional_tags.clone().into_iter().chain(class_tags.clone()).collect(),
        Recipe::Current => {
            user_tags(settings, class_tags).chain(fixed_tags(recipe, settings, claim)).collect()
        }
    };
    let identities = settings.hashed_identities.iter().filter(|_| claim.machine_id.is_none());
    let identities: BTreeMap<_, _> = identities.map(|id| (id, json!({}))).collect();
    let mut members = Map::new();
    members.extend((!identities.is_empty()).then(|| ("identities".to_owned(), json!(identities))));
    members.extend((!tags.is_empty()).then(|| ("tags".to_owned(), json!(tags))));
    fnv_1a(&as_go_writes(&Value::Object(members))).to_string()
}

/// Go's encoder escapes what could end an HTML script, and serde's does not.
fn as_go_writes(value: &Value) -> String {
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(value.to_string(), escape)
}

/// The 32-bit form, which the `fnv` crate lacks.
fn fnv_1a(text: &str) -> u32 {
    text.bytes().fold(2_166_136_261, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
}

#[cfg(test)]
mod tests;
