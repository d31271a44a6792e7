//! Records every change to one kind.

use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::facts::{Change, Facts, Revision};
use crate::wait_until;
use crate::watch::events;

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub changes: Vec<Change>,
    /// Revisions in which changes may have been missed, because the watch had to list again.
    pub gaps: Vec<RangeInclusive<Revision>>,
    /// The last revision of each object that exists.
    present: HashMap<String, Revision>,
    newest: Revision,
    has_listed: bool,
}

impl Record {
    fn add(&mut self, change: Change) {
        self.newest = self.newest.max(change.revision);
        match change.facts {
            Some(_) => self.present.insert(change.uid.clone(), change.revision),
            None => self.present.remove(&change.uid),
        };
        self.changes.push(change);
    }

    /// An object that vanished is taken to have gone as early as it can have, which accuses no one.
    fn add_list(&mut self, mut listed: HashMap<String, Change>) {
        let first_unseen = self.newest + 1;
        let gone: Vec<_> = self.present.keys().filter(|uid| !listed.contains_key(*uid)).cloned().collect();
        listed.retain(|uid, change| self.present.get(uid) != Some(&change.revision));
        for uid in gone {
            self.add(Change { revision: first_unseen, uid, facts: None, witnessed: false });
        }
        for change in listed.into_values() {
            self.add(change);
        }
        self.gaps.push(first_unseen..=self.newest);
        self.has_listed = true;
    }

    fn covers(&self, listed: &HashMap<String, Revision>, listed_at: Revision) -> bool {
        self.has_listed
            && listed.values().all(|&revision| revision <= self.newest)
            && self.present.iter().all(|(uid, &revision)| listed.contains_key(uid) || revision > listed_at)
    }
}

pub struct Recorder<K> {
    api: Api<K>,
    record: watch::Receiver<Record>,
    _task: AbortOnDropHandle<()>,
}

impl<K> Recorder<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    for<'a> &'a K: Into<Facts>,
{
    pub fn start(client: Client) -> Self {
        let api = Api::<K>::all(client);
        let mut events = events(api.clone(), Config::default());
        let (writer, record) = watch::channel(Record::default());
        let task = tokio::spawn(async move {
            let change = |object: &K, exists: bool, witnessed: bool| Change {
                revision: revision(object.resource_version().as_deref()),
                uid: object.uid().unwrap_or_default(),
                facts: exists.then(|| object.into()),
                witnessed,
            };
            let mut listed = HashMap::new();
            while let Some(event) = events.next().await {
                writer.send_modify(|record| match event {
                    Event::Apply(object) => record.add(change(&object, true, true)),
                    Event::Delete(object) => record.add(change(&object, false, true)),
                    Event::Init => listed.clear(),
                    Event::InitApply(object) => {
                        listed.insert(object.uid().unwrap_or_default(), change(&object, true, false));
                    }
                    Event::InitDone => record.add_list(std::mem::take(&mut listed)),
                });
            }
        });
        Self { api, record, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits until the record is whole up to the present, and returns that revision.
    pub async fn catch_up(&self) -> Result<Revision> {
        let kind = K::kind(&());
        let all = ListParams::default();
        let list =
            wait_until(&format!("{kind}s are listed"), async || self.api.list_metadata(&all).await).await?;
        let listed_at = revision(list.metadata.resource_version.as_deref());
        let listed =
            list.iter().map(|it| (it.uid().unwrap_or_default(), revision(it.resource_version().as_deref())));
        let listed: HashMap<_, _> = listed.collect();
        wait_until(&format!("the watch of {kind}s catches up"), async || {
            let record = self.record.borrow();
            ensure!(record.covers(&listed, listed_at), "it is at revision {} of {listed_at}", record.newest);
            Ok(listed_at)
        })
        .await
    }

    pub fn record(&self) -> Record {
        self.record.borrow().clone()
    }
}

pub fn revision(resource_version: Option<&str>) -> Revision {
    resource_version.and_then(|text| text.parse().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::facts::NodeFacts;
    use super::*;

    fn list(objects: &[(&str, Revision)]) -> HashMap<String, Change> {
        let change = |&(uid, revision): &(&str, Revision)| {
            let facts = Some(Facts::Node(NodeFacts::default()));
            (uid.to_owned(), Change { revision, uid: uid.to_owned(), facts, witnessed: false })
        };
        objects.iter().map(change).collect()
    }

    #[test]
    fn a_second_list_leaves_a_gap_only_if_something_changed() {
        let mut record = Record::default();
        record.add_list(list(&[("a", 3), ("b", 5)]));
        record.add_list(list(&[("a", 3), ("b", 5)]));
        assert_eq!((record.changes.len(), record.gaps[1].is_empty()), (2, true));

        record.add_list(list(&[("a", 9)]));
        let found: Vec<_> =
            record.changes[2..].iter().map(|it| (&*it.uid, it.revision, it.facts.is_some())).collect();
        assert_eq!(found, [("b", 6, false), ("a", 9, true)]);
        assert_eq!(record.gaps[2], 6..=9);
    }

    #[test]
    fn a_record_lags_until_it_has_each_change_and_each_deletion() {
        let mut record = Record::default();
        assert!(!record.covers(&HashMap::new(), 1));
        record.add_list(list(&[("a", 3)]));
        assert!(record.covers(&[("a".into(), 3)].into(), 7));
        assert!(!record.covers(&[("a".into(), 4)].into(), 7));
        assert!(!record.covers(&HashMap::new(), 7));
    }
}
