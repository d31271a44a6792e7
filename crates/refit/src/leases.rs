//! Refit's Leases: one for each family and shard, which says what it is for.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use refit_api::{Trigger, names};
use refit_runtime::{Full, Index, Scope, Shard, clock, live_holder};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::args::{Controllers, watch_selector};
use crate::connection::Connection;

const NAMESPACE: &str = "refit.dev/watch-namespace";
const FILTER: &str = "refit.dev/watch-filter";
const SELECTOR: &str = "refit.dev/watch-selector";
const ROLE: &str = "refit.dev/holder-role";
const TRIGGERS: &str = "refit.dev/holder-triggers";

/// What a Lease gives its holder the right to act on.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseScope {
    /// The name of the Lease for the whole fleet.
    pub family: &'static str,
    pub shard: Shard,
}

impl LeaseScope {
    /// The three upgrade triggers have one Lease, because they have one budget.
    pub fn new(controllers: Controllers, shard: Shard) -> Self {
        let family = match controllers {
            Controllers::Upgrade | Controllers::ClusterApi | Controllers::EksAnywhere => names::LEASE,
            Controllers::AsoPools => "refit-aso-pools",
            Controllers::ScaleSetPools => "refit-scale-set-pools",
            Controllers::Karpenter => "refit-karpenter",
        };
        let shard = match controllers {
            // This cluster has no labels to select it by, and so one Lease for all instances.
            Controllers::Upgrade => Shard::default(),
            Controllers::Karpenter => Shard { namespace: None, ..shard },
            _ => shard,
        };
        Self { family, shard }
    }

    pub fn lease(&self) -> String {
        if self.shard.is_everything() {
            return self.family.to_owned();
        }
        let digest = Sha256::digest(self.flags());
        format!("{}-{}", self.family, hex::encode(&digest[..4]))
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        let Shard { namespace, watch_filter, selector } = self.shard.clone();
        let selector = (!selector.selects_all()).then(|| selector.to_string());
        let terms = [(NAMESPACE, namespace), (FILTER, watch_filter), (SELECTOR, selector)];
        terms.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// "--watch-filter=blue --watch-namespace=prod".
    pub fn flags(&self) -> String {
        let flag = |(key, value): (String, String)| format!("{}={value}", key.replace("refit.dev/", "--"));
        self.annotations().into_iter().map(flag).collect::<Vec<_>>().join(" ")
    }

    /// `None` for a Lease that is not Refit's.
    pub fn of(lease: &Lease) -> Option<Self> {
        let term = |key| lease.annotations().get(key).cloned();
        let selector = term(SELECTOR).map(|text| watch_selector(&text)).transpose().ok()?.unwrap_or_default();
        let shard = Shard { namespace: term(NAMESPACE), watch_filter: term(FILTER), selector };
        let families = [
            Controllers::ClusterApi,
            Controllers::AsoPools,
            Controllers::ScaleSetPools,
            Controllers::Karpenter,
        ];
        families.into_iter().map(|it| Self::new(it, shard.clone())).find(|it| it.lease() == lease.name_any())
    }
}

/// What kind of process holds a Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Operator,
    /// Unlike an operator, a command that dies does not come back.
    Command,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Command => "command",
        }
    }

    /// "operator(upgrade)/HOST", for people.
    pub fn identity(self, triggers: &[Trigger], host: &str) -> String {
        match triggers {
            [] => format!("{}/{host}", self.name()),
            _ => format!("{}({})/{host}", self.name(), joined(triggers)),
        }
    }

    /// By these a command tells whether the holder will serve it.
    pub fn annotations(self, triggers: &[Trigger]) -> [(String, String); 2] {
        [(ROLE.into(), self.name().into()), (TRIGGERS.into(), joined(triggers))]
    }
}

fn joined(triggers: &[Trigger]) -> String {
    triggers.iter().map(|trigger| trigger.name()).collect::<Vec<_>>().join(",")
}

/// A process that seems to hold a Lease now.
#[derive(Clone, Debug, Serialize)]
pub struct Leader {
    pub namespace: String,
    pub lease: String,
    pub holder: String,
    #[serde(skip)]
    pub scope: LeaseScope,
    /// `None` if the Lease does not say.
    #[serde(skip)]
    pub role: Option<Role>,
    #[serde(skip)]
    pub triggers: Vec<Trigger>,
}

impl Leader {
    pub fn of(lease: &Lease, now: Timestamp) -> Option<Self> {
        let annotation = |key| lease.annotations().get(key).map_or("", String::as_str);
        let is_named = |trigger: &Trigger| annotation(TRIGGERS).split(',').any(|name| name == trigger.name());
        Some(Self {
            role: [Role::Operator, Role::Command].into_iter().find(|role| role.name() == annotation(ROLE)),
            triggers: Trigger::ALL.into_iter().filter(is_named).collect(),
            namespace: lease.namespace()?,
            lease: lease.name_any(),
            holder: live_holder(lease, now)?.to_owned(),
            scope: LeaseScope::of(lease)?,
        })
    }

    pub fn runs(&self, controllers: Controllers) -> bool {
        self.scope.family == LeaseScope::new(controllers, Shard::default()).family
            && controllers.trigger().is_none_or(|trigger| self.triggers.contains(&trigger))
    }

    pub fn runs_machines(&self) -> bool {
        self.runs(Controllers::ClusterApi) || self.runs(Controllers::EksAnywhere)
    }
}

/// One namespace, or all but the one in which each node has a Lease.
pub fn scope(namespace: Option<&str>) -> Scope {
    let everywhere =
        || Scope { fields: Some("metadata.namespace!=kube-node-lease".into()), ..Scope::default() };
    namespace.map_or_else(everywhere, Scope::namespace)
}

pub async fn leaders(connection: &Connection, namespace: Option<&str>) -> Result<Vec<Leader>> {
    let leases = Index::<Full<Lease>>::of::<Lease>(&connection.client, scope(namespace)).list().await;
    let leases = leases.map_err(|error| connection.failure("list Refit's Leases", &error))?;
    Ok(leases.iter().filter_map(|lease| Leader::of(lease, clock::now())).collect())
}

/// The holder of the Lease `name` in Refit's namespace.
pub async fn leader(connection: &Connection, name: &str) -> Result<Option<Leader>> {
    let leases: Api<Lease> = Api::namespaced(connection.client.clone(), &connection.namespace);
    let lease =
        leases.get_opt(name).await.map_err(|error| connection.failure("read Refit's Lease", &error))?;
    Ok(lease.and_then(|lease| Leader::of(&lease, clock::now())))
}

#[cfg(test)]
mod tests {
    use kube::api::ObjectMeta;

    use super::*;

    fn shard(namespace: Option<&str>, selector: &str) -> Shard {
        let selector = watch_selector(selector).unwrap_or_default();
        Shard { namespace: namespace.map(str::to_owned), watch_filter: None, selector }
    }

    #[test]
    fn a_shard_has_one_lease_however_it_is_written() {
        let lease = |controllers, shard| LeaseScope::new(controllers, shard).lease();
        let edge = lease(Controllers::ClusterApi, shard(None, "tier=edge,zone in (b,a)"));
        assert_eq!(edge, lease(Controllers::EksAnywhere, shard(None, "zone in (a, b), tier==edge")));
        assert_ne!(edge, lease(Controllers::ClusterApi, shard(Some("prod"), "tier=edge,zone in (b,a)")));
        assert_eq!(lease(Controllers::ClusterApi, shard(Some("prod"), "")), "refit-5000d00c");
        assert_eq!(lease(Controllers::AsoPools, Shard::default()), "refit-aso-pools");
        assert_eq!(lease(Controllers::Upgrade, shard(Some("prod"), "tier=edge")), "refit");
        assert_eq!(lease(Controllers::Karpenter, shard(Some("prod"), "")), "refit-karpenter");
    }

    #[test]
    fn what_a_holder_runs_comes_from_annotations_and_not_from_its_name() {
        let now = Timestamp::UNIX_EPOCH;
        let annotations = BTreeMap::from(Role::Operator.annotations(&[Trigger::ClusterApi]));
        let lease = serde_json::json!({
            "metadata": {"namespace": "n", "name": "refit", "annotations": annotations},
            "spec": {"holderIdentity": "command(upgrade)/host", "renewTime": "1970-01-01T00:00:00.000000Z"},
        });
        let leader = Leader::of(&serde_json::from_value(lease).unwrap(), now).unwrap();
        assert_eq!((leader.role, leader.triggers), (Some(Role::Operator), vec![Trigger::ClusterApi]));
    }

    #[test]
    fn a_lease_tells_its_scope() {
        let scope = LeaseScope::new(Controllers::AsoPools, shard(Some("prod"), "a!=1,!b,c,d="));
        let lease = |name| Lease {
            metadata: ObjectMeta {
                name: Some(name),
                annotations: Some(scope.annotations()),
                ..ObjectMeta::default()
            },
            spec: None,
        };
        assert_eq!(LeaseScope::of(&lease(scope.lease())).as_ref(), Some(&scope));
        assert_eq!(LeaseScope::of(&lease("refit-someone-elses".into())), None);
    }
}
