use std::sync::Mutex;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{FutureExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::core::{ObjectList, Status, WatchEvent};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};

use super::wire::Wire;
use super::*;
use crate::Metrics;

#[derive(Debug, PartialEq, serde::Deserialize)]
struct Placed {
    node: String,
}

impl View for Placed {
    fn group(&self) -> Option<&str> {
        Some(&self.node)
    }
}

fn object(name: &str, version: u32, node: impl Into<Value>) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version.to_string()}, "node": node.into()})
}

fn wire(name: &str, version: u32, node: &str) -> Wire<Placed> {
    serde_json::from_str(&object(name, version, node).to_string()).unwrap()
}

fn api_error(code: u16) -> watcher::Error {
    watcher::Error::InitialListFailed(kube::Error::Api(Status::failure("no", "").with_code(code).boxed()))
}

fn unconnected() -> Index<Placed> {
    let client = crate::client::connect(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
    Index::of::<Pod>(&client, Scope::default())
}

/// An index fed by hand, and what its listener saw in the table at each call.
struct Fed {
    index: Index<Placed>,
    events: mpsc::UnboundedSender<watcher::Result<Event<Wire<Placed>>>>,
    heard: Arc<Mutex<Vec<Option<Vec<String>>>>>,
    metrics: Metrics,
}

impl Fed {
    fn new() -> Self {
        let (events, receiver) = mpsc::unbounded();
        let fed = Self { index: unconnected(), events, heard: Arc::default(), metrics: Metrics::default() };
        let (index, heard) = (fed.index.clone(), Arc::clone(&fed.heard));
        fed.index.on_change(move |_| {
            let names =
                index.snapshot().map(|table| table.iter().map(|seen| seen.name().to_owned()).collect());
            heard.lock().unwrap().push(names.ok());
        });
        let (index, receiver) = (fed.index.clone(), Mutex::new(receiver));
        let metrics = fed.metrics.clone();
        tokio::spawn(async move {
            let open = || {
                stream::poll_fn(|cx| futures::StreamExt::poll_next_unpin(&mut *receiver.lock().unwrap(), cx))
            };
            index.follow(open, &metrics).await
        });
        fed
    }

    /// Time is paused, so the sleep ends only once the feed has nothing left to do.
    async fn send(&self, events: impl IntoIterator<Item = watcher::Result<Event<Wire<Placed>>>>) {
        for event in events {
            self.events.unbounded_send(event).unwrap();
        }
        tokio::time::sleep(Duration::from_mins(1)).await;
    }

    async fn list(&self, objects: impl IntoIterator<Item = Wire<Placed>>) {
        let listed = objects.into_iter().map(Event::InitApply);
        self.send([Event::Init].into_iter().chain(listed).chain([Event::InitDone]).map(Ok)).await;
    }

    fn heard(&self) -> Value {
        json!(std::mem::take(&mut *self.heard.lock().unwrap()))
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_is_not_empty() {
    let fed = Fed::new();
    fed.send([Ok(Event::Init), Ok(Event::InitApply(wire("a", 1, "n")))]).await;
    assert_eq!(fed.index.snapshot().unwrap_err(), Unknown::NotYet);
    fed.send([Ok(Event::InitDone)]).await;
    assert!(fed.index.snapshot().is_ok());
    fed.send([Err(api_error(500))]).await;
    assert_eq!(fed.index.snapshot().unwrap_err().to_string(), "cannot watch pods: no");
}

#[tokio::test(start_paused = true)]
async fn a_relist_is_announced_after_the_swap_and_drops_what_went_in_the_gap() {
    let fed = Fed::new();
    fed.list([wire("a", 1, "n"), wire("b", 2, "n")]).await;
    fed.send([Err(api_error(410))]).await;
    fed.list([wire("b", 2, "n")]).await;
    assert_eq!(fed.heard(), json!([["a", "b"], null, ["b"]]));
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_is_no_alarm_and_each_break_is_an_outage() {
    let expiry =
        || Err(watcher::Error::WatchError(Status::failure("too old", "Expired").with_code(410).boxed()));
    let fed = Fed::new();
    let outages = || fed.index.outages().len();
    fed.list([]).await;
    assert_eq!(outages(), 1);
    fed.send([expiry(), Ok(Event::Init), Ok(Event::InitDone)]).await;
    assert!(fed.index.snapshot().is_ok());
    assert_eq!(outages(), 2);

    fed.send([expiry()]).await;
    assert_eq!(fed.index.snapshot().unwrap_err(), Unknown::NotYet);
    fed.list([]).await;
    assert_eq!(outages(), 3);
    assert!(!fed.metrics.render().contains("Pod"));

    fed.send([Err(api_error(500)), Ok(Event::Init), Ok(Event::InitDone)]).await;
    assert_eq!(outages(), 4);
    assert!(fed.metrics.render().contains("Pod"));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_filling_its_cache_is_an_alarm_only_if_that_lasts() {
    let index = unconnected();
    let busy = || watcher::Error::WatchError(Status::failure("initializing", "").with_code(429).boxed());
    let open = || stream::iter([Ok(Event::Init), Ok(Event::InitDone), Err(busy())]);
    let metrics = Metrics::default();
    let mut following = std::pin::pin!(index.follow(open, &metrics));
    let _ = tokio::time::timeout(Duration::from_secs(5), &mut following).await;
    assert_eq!(index.snapshot().unwrap_err(), Unknown::NotYet);
    let _ = tokio::time::timeout(Duration::from_secs(30), &mut following).await;
    assert_eq!(index.snapshot().unwrap_err().to_string(), "cannot watch pods: initializing");
}

#[tokio::test(start_paused = true)]
async fn only_a_changed_view_or_a_deletion_wakes_listeners() {
    let fed = Fed::new();
    fed.list([wire("a", 1, "n")]).await;
    fed.heard();
    fed.send([Ok(Event::Apply(wire("a", 2, "n")))]).await;
    assert_eq!(fed.heard(), json!([]));
    assert_eq!(fed.index.snapshot().unwrap().get(&Key::unscoped("a")).unwrap().id.resource_version, "2");
    fed.send([Ok(Event::Apply(wire("a", 3, "m"))), Ok(Event::Delete(wire("a", 4, "m")))]).await;
    assert_eq!(fed.heard(), json!([["a"], []]));
}

#[tokio::test(start_paused = true)]
async fn a_busy_object_that_stays_unreadable_is_news_only_once() {
    let bad = |version, node| serde_json::from_str(&object("a", version, json!(node)).to_string()).unwrap();
    let fed = Fed::new();
    fed.list([]).await;
    fed.heard();
    fed.send([bad(9, 7), bad(10, 7), bad(100, 7)].map(|it| Ok(Event::Apply(it)))).await;
    assert_eq!(fed.heard(), json!([[]]));
    assert!(fed.index.reached("100").now_or_never().is_some());
    fed.send([Ok(Event::Apply(bad(101, 8))), Ok(Event::Delete(bad(102, 8)))]).await;
    assert_eq!(fed.heard(), json!([[], []]));
    assert!(fed.index.snapshot().unwrap().unreadable().is_empty());
}

#[tokio::test(start_paused = true)]
async fn groups_follow_their_members() {
    let fed = Fed::new();
    fed.list([wire("a", 1, "n"), wire("b", 2, "n")]).await;
    fed.send([Ok(Event::Apply(wire("a", 3, "m")))]).await;
    let table = fed.index.snapshot().unwrap();
    let members = |group| table.group(group).map(Cached::name).collect::<Vec<_>>();
    assert_eq!((members("n"), members("m")), (vec!["b"], vec!["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_awaited_until_the_watch_shows_it() {
    let fed = Fed::new();
    fed.list([wire("a", 9, "n")]).await;
    assert!(fed.index.reached("10").now_or_never().is_none());
    fed.send([Ok(Event::Apply(wire("a", 10, "n")))]).await;
    assert!(fed.index.reached("10").now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_missing_crd_is_retried_ever_more_slowly() {
    let (index, attempts) = (unconnected(), Mutex::new(0));
    let open = || {
        *attempts.lock().unwrap() += 1;
        stream::iter([Ok(Event::Init), Err(api_error(404))])
    };
    let _ = tokio::time::timeout(Duration::from_mins(5), index.follow(open, &Metrics::default())).await;
    assert_eq!(index.snapshot().unwrap_err().to_string(), "cannot watch pods: its CRD is not installed");
    assert_eq!(*attempts.lock().unwrap(), 18);
}

#[test]
fn one_bad_object_fails_neither_a_list_nor_a_watch() {
    let list = json!({"metadata": {}, "items": [object("bad", 1, 7), object("good", 2, "n")]}).to_string();
    let mut table = Table::default();
    for item in serde_json::from_str::<ObjectList<Wire<Placed>>>(&list).unwrap() {
        item.store_in(&mut table);
    }
    assert_eq!(table.iter().map(Cached::name).collect::<Vec<_>>(), ["good"]);
    assert!(table.unreadable()[&Key::unscoped("bad")].contains("expected a string"));

    let event = format!(r#"{{"type":"ADDED","object":{}}}"#, object("bad", 3, 7));
    assert!(
        matches!(serde_json::from_str(&event), Ok(WatchEvent::<Wire<Placed>>::Added(bad)) if bad.decoded.is_err())
    );
}

#[test]
fn keys_are_in_order_of_namespace_and_then_name() {
    let parts = [("", ""), ("", "z"), ("a", ""), ("a", "b"), ("ab", "a"), ("b", "a")];
    for left in parts {
        for right in parts {
            assert_eq!(Key::new(left.0, left.1).cmp(&Key::new(right.0, right.1)), left.cmp(&right));
        }
    }
}
