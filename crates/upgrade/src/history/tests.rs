use jiff::{SignedDuration, Timestamp};
use refit_api::{RunOutcome, RunRecordSpec};
use refit_runtime::Cached;
use serde_json::{Value, from_value, json};

use super::sighting::MOST_RECORDS;
use super::*;
use crate::fixtures::{assert_has, with};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn upgrade(phase: &str, patch: &Value) -> ClusterUpgrade {
    let status = json!({"phase": phase, "nodes": 2, "startedVersion": "v1.34.3", "startedAt": at(0),
        "run": {"id": "uid-1", "number": 1}});
    let object =
        json!({"metadata": {"name": "up", "uid": "uid"}, "spec": {"version": "v1.34.3"}, "status": status});
    from_value(with(object, patch)).unwrap()
}

fn update(node: &str, phase: &str, second: i64, patch: &Value) -> NodeUpdate {
    let owner = json!({"apiVersion": "", "kind": "", "name": "up", "uid": "uid"});
    let history = json!([{"phase": "Draining", "at": at(second - 1)}, {"phase": phase, "at": at(second)}]);
    let object = json!({
        "metadata": {"uid": format!("{second}{node}"), "creationTimestamp": at(second - 1), "ownerReferences": [owner]},
        "spec": {"nodeName": node, "nodeUID": node, "version": "v1.34.3", "run": "uid-1"},
        "status": {"phase": phase, "fromVersion": "v1.33.4", "history": history},
    });
    from_value(with(object, patch)).unwrap()
}

/// The records of one cluster, and what its chat was told.
#[derive(Default)]
struct Book {
    cluster: Option<String>,
    records: Vec<(String, RunRecordSpec)>,
    told: Vec<String>,
    deleted: Vec<NodeUpdate>,
}

impl Book {
    /// Returns the number of writes.
    fn reconcile(&mut self, second: i64, upgrades: &[ClusterUpgrade], updates: &[NodeUpdate]) -> usize {
        let header = |(name, spec): &(String, RunRecordSpec)| Cached {
            id: Identity { key: Key::new("ns", name), ..Identity::default() },
            view: Header { spec: spec.summary.clone() },
        };
        let headers: Vec<_> = self.records.iter().map(header).collect();
        let snapshot = Snapshot {
            target: &TargetCluster { namespace: "ns".into(), cluster: self.cluster.clone() },
            records: headers.iter().collect(),
            upgrades: upgrades.iter().collect(),
            updates: updates.iter().collect(),
            deleted: self.deleted.iter().collect(),
            is_stopping: false,
        };
        let effects = sighting::plan(&snapshot, at(second)).effects;
        for effect in &effects {
            let (Effect::Record(key, _) | Effect::Prune(Identity { key, .. })) = effect;
            let stored = self.records.extract_if(.., |it| it.0 == key.name).next().map(|it| it.1);
            if let Effect::Record(_, seen) = effect {
                let spec = record::revise(stored.as_ref(), seen, at(second));
                self.told.extend(news::of(key, &spec, stored.map(|it| it.summary.outcome), "home"));
                self.records.push((key.name.clone(), spec));
                self.deleted.clear();
            }
        }
        effects.len()
    }

    fn last(&self) -> &RunRecordSpec {
        &self.records.last().unwrap().1
    }
}

#[test]
fn a_run_is_told_once_at_each_turn_and_keeps_the_stages_that_are_gone() {
    let (mut book, none) = (Book::default(), &json!({}));
    let first_stage = json!({"spec": {"version": "v1.33.9"}, "status": {"role": "FirstControlPlane", "etcdSnapshot": "/s.db"}});
    assert_eq!(book.reconcile(1, &[upgrade("Upgrading", none)], &[]), 1);
    book.deleted.push(update("cp", "Succeeded", 2, &first_stage));
    assert_eq!(book.reconcile(2, &[upgrade("Upgrading", none)], &[]), 1, "only this process knew of it");
    let failed = [update("w1", "Restored", 3, none)];
    assert_eq!(book.reconcile(3, &[upgrade("Upgrading", none)], &failed), 0, "nodes share a write");
    for second in [4, 60] {
        book.reconcile(second, &[upgrade("Halted", none)], &failed);
    }
    assert_eq!(book.last().summary.ended_at.as_ref().unwrap().0, at(4));
    let done = [update("w1", "Succeeded", 90, none)];
    book.reconcile(80, &[upgrade("Upgrading", none)], &[]);
    book.reconcile(95, &[upgrade("Succeeded", none)], &done);
    assert_eq!(book.reconcile(9000, &[upgrade("Succeeded", none)], &done), 0);
    // A node joins, and later the objects go.
    book.reconcile(9001, &[upgrade("Upgrading", &json!({"status": {"run": {"succeeded": true}}}))], &done);
    assert_eq!(book.reconcile(9100, &[], &[]), 0);

    let RunRecordSpec { summary, snapshots, updates, .. } = book.last();
    assert_eq!((summary.outcome, summary.ended_at.as_ref().unwrap().0), (RunOutcome::Succeeded, at(95)));
    assert_eq!(
        (summary.from.as_deref(), &*snapshots[0].path, &*snapshots[0].before),
        (Some("v1.33.4"), "/s.db", "v1.33.9")
    );
    let ends: Vec<_> = updates.iter().map(|it| format!("{} {:?}", it.node, it.phase)).collect();
    assert_eq!(ends, ["cp Succeeded", "w1 Restored", "w1 Succeeded"]);
    assert_eq!(book.told.len(), 4);
    for (text, part) in
        book.told.iter().zip(["has started: 2 nodes", "has halted", "goes on", "has succeeded"])
    {
        assert_has(text, part);
    }
}

#[test]
fn a_run_that_is_replaced_or_deleted_is_cancelled_and_a_halt_stays_one() {
    let replaced = [upgrade("Waiting", &json!({"spec": {"version": "v1.34.4"}}))];
    for (phase, then, expected) in [
        ("Upgrading", &replaced[..], RunOutcome::Cancelled),
        ("Paused", &[], RunOutcome::Cancelled),
        ("Halted", &replaced, RunOutcome::Halted),
    ] {
        let mut book = Book::default();
        book.reconcile(1, &[upgrade(phase, &json!({}))], &[]);
        book.reconcile(2, then, &[]);
        assert_eq!(book.last().summary.outcome, expected);
    }
}

#[test]
fn a_standing_order_is_on_record_only_when_it_does_something() {
    let order = json!({"spec": {"version": null, "every": "1h", "maintenance": {"reboot": "if-required"}},
        "status": {"startedVersion": null, "run": {"goals": ["reboot=if-required"]}}});
    let mut book = Book::default();
    assert_eq!(book.reconcile(1, &[upgrade("Succeeded", &order)], &[]), 0);
    book.reconcile(2, &[upgrade("Upgrading", &order)], &[update("w1", "Draining", 2, &json!({}))]);
    assert_has(&book.told[0], "run for `reboot=if-required` on `home` has started");
}

#[test]
fn the_history_and_each_record_are_bounded() {
    let mut book = Book::default();
    for number in 0..60 {
        let patch = json!({"status": {"startedAt": at(number), "run": {"number": number}}});
        book.reconcile(number, &[upgrade("Succeeded", &patch)], &[]);
    }
    assert_eq!((book.records.len(), &*book.records[0].0), (MOST_RECORDS, "uid-10"));

    let long = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "", "lastTransitionTime": at(0), "message": "x".repeat(30_000)}]}});
    let phase = |number| if number == 999 { "Failed" } else { "Succeeded" };
    let updates: Vec<_> = (0..1000).map(|it| update(&format!("w{it}"), phase(it), it, &long)).collect();
    let mut book = Book::default();
    for second in 0..60 {
        book.reconcile(
            2000 + second,
            &[upgrade(["Halted", "Upgrading"][usize::from(second % 2 == 0)], &long)],
            &updates[if second == 0 { 0.. } else { 1000.. }],
        );
    }
    let record = book.last();
    assert_eq!((record.updates.len(), record.events.len()), (250, 50));
    assert_eq!(record.updates.last().unwrap().node, "w999");
    assert!(json!(record).to_string().len() < 100_000);
}

#[test]
fn machines_that_come_one_by_one_are_one_run_and_a_later_one_is_another() {
    let mut book = Book { cluster: Some("prod".into()), ..Book::default() };
    let machine = |node, phase, second| {
        update(node, phase, second, &json!({"metadata": {"labels": {names::TRIGGER: "cluster-api"}}}))
    };
    let (first, second) = (machine("a", "Succeeded", 10), machine("b", "Succeeded", 70));
    book.reconcile(11, &[], std::slice::from_ref(&first));
    // The first one's NodeUpdate is deleted.
    book.reconcile(40, &[], &[]);
    book.reconcile(71, &[], std::slice::from_ref(&second));
    assert_eq!(book.last().summary.outcome, RunOutcome::Running);
    book.reconcile(200, &[], std::slice::from_ref(&second));
    let run = book.last().summary.clone();
    assert_eq!((run.outcome, run.done, run.nodes), (RunOutcome::Succeeded, 2, 2));
    assert_eq!(run.ended_at.unwrap().0.duration_since(run.started_at.0), SignedDuration::from_secs(61));
    assert_eq!(book.reconcile(300, &[], std::slice::from_ref(&second)), 0);

    book.reconcile(5001, &[], &[second, machine("c", "Failed", 5000)]);
    assert_eq!(
        (book.records.len(), book.last().summary.outcome, book.last().updates.len()),
        (2, RunOutcome::Halted, 1)
    );
    assert_has(&book.told[0], "on `ns/prod` has started");
    assert_eq!(book.told.len(), 4, "{:#?}", book.told);
}

#[test]
fn what_a_cluster_says_stays_text_in_a_chat() {
    let said = "` <!channel> @all <https://evil.test|click>\n*bold*";
    let ready = json!({"type": "Ready", "status": "False", "reason": "", "lastTransitionTime": at(0), "message": said});
    let mut book = Book::default();
    book.reconcile(1, &[upgrade("Halted", &json!({"status": {"conditions": [ready]}}))], &[]);
    assert_eq!(book.told[1].lines().nth(1), Some("`' ‹!channel› @all ‹https://evil.test|click› *bold*`"));
}

#[test]
fn a_run_that_ended_before_refit_kept_records_is_no_news() {
    let mut book = Book::default();
    book.reconcile(90_000, &[upgrade("Succeeded", &json!({}))], &[update("w1", "Succeeded", 50, &json!({}))]);
    assert_eq!((book.last().summary.ended_at.as_ref().unwrap().0, book.told.len()), (at(50), 0));
}
