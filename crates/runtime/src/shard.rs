use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};

/// The part of a fleet on which one instance acts. The default is all of it.
///
/// A share never narrows a watch: what is another instance's would then look deleted, and the nodes that
/// it has taken down would be missing from a budget.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shard {
    pub namespace: Option<String>,
    /// The value that the label [`Shard::WATCH_FILTER`] must have.
    pub watch_filter: Option<String>,
    pub selector: Selector,
}

type Labels = BTreeMap<String, String>;

impl Shard {
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

    pub fn is_everything(&self) -> bool {
        self.namespace.is_none() && !self.reads_labels()
    }

    pub fn reads_labels(&self) -> bool {
        self.watch_filter.is_some() || !self.selector.selects_all()
    }

    /// Whether an object that owns a budget, and all below it, is this instance's.
    pub fn holds(&self, namespace: &str, labels: &Labels) -> bool {
        self.covers(namespace) && self.passes_filter(labels) && self.selector.matches(labels)
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
    }

    pub fn passes_filter(&self, labels: &Labels) -> bool {
        self.watch_filter.as_ref().is_none_or(|value| labels.get(Self::WATCH_FILTER) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_must_meet_every_term() {
        let shard = Shard {
            namespace: Some("a".into()),
            watch_filter: Some("blue".into()),
            selector: Selector::from_iter([("tier", "edge")]),
        };
        let labels = |filter: &str, tier: &str| {
            Labels::from([(Shard::WATCH_FILTER.into(), filter.into()), ("tier".into(), tier.into())])
        };
        assert!(shard.holds("a", &labels("blue", "edge")));
        assert!(!shard.holds("b", &labels("blue", "edge")));
        assert!(!shard.holds("a", &labels("red", "edge")));
        assert!(!shard.holds("a", &labels("blue", "core")));
        assert!(!shard.is_everything());
        assert!(Shard::default().holds("b", &Labels::new()) && Shard::default().is_everything());
    }
}
