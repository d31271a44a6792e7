use std::sync::Mutex;

use k8s_openapi::api::core::v1::ObjectReference;

use super::*;
use crate::leadership::Term;
use crate::{Event, Leadership, Metrics, Plan, Reconcile, Writer};

/// Each key is its own script: `fail`, `panic`, `slow…` or anything else, which succeeds.
#[derive(Clone, Default)]
struct Scripted {
    performed: Arc<Mutex<Vec<(String, Instant)>>>,
    errors_seen: Arc<Mutex<Vec<String>>>,
    metrics: Metrics,
}

const SLOW: Duration = Duration::from_secs(1);

impl Controller for Scripted {
    const NAME: &'static str = "scripted";
    type Key = String;
    type Effect = String;

    fn keys(&self) -> Vec<String> {
        Vec::new()
    }

    fn plan(&self, key: &String, reconcile: Reconcile<'_>) -> Plan<String> {
        self.errors_seen.lock().unwrap().extend(reconcile.last_error.map(str::to_owned));
        vec![key.clone(), format!("after {key}")].into()
    }

    async fn perform(&self, effect: &String, _: &Writer) -> Result<(), Error> {
        self.performed.lock().unwrap().push((effect.clone(), Instant::now()));
        assert_ne!(effect, "panic");
        if effect.starts_with("slow") {
            tokio::time::sleep(SLOW).await;
        }
        if effect == "fail" { Err(Error::Failed("no".into())) } else { Ok(()) }
    }

    fn forget(&self) {
        self.performed.lock().unwrap().push(("forget".into(), Instant::now()));
    }

    fn event(&self, _: &String) -> Option<Event> {
        None
    }

    fn subject(&self, _: &String) -> Option<ObjectReference> {
        None
    }
}

impl Scripted {
    fn start(leadership: Leadership, dry_run: bool) -> (Self, Waker<String>) {
        let client =
            crate::client::connect(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let (controller, queue) = (Self::default(), Queue::default());
        let executor = Executor::new(client, leadership, controller.metrics.clone()).dry_run(dry_run);
        let waker = queue.waker();
        tokio::spawn(queue.run(controller.clone(), executor, CancellationToken::new()));
        (controller, waker)
    }

    /// How many keys the metrics show as waiting, running and failing.
    fn load(&self) -> [usize; 3] {
        ["waiting", "running", "failing"].map(|state| {
            let series = format!(r#"refit_queue_keys{{controller="scripted",state="{state}"}} "#);
            self.metrics.render().lines().find_map(|it| it.strip_prefix(&series)?.parse().ok()).unwrap()
        })
    }

    fn times(&self, prefix: &str) -> Vec<Instant> {
        self.performed
            .lock()
            .unwrap()
            .iter()
            .filter(|(effect, _)| effect.starts_with(prefix))
            .map(|p| p.1)
            .collect()
    }
}

/// Time is paused, so this takes none.
async fn pass_time(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_stops_its_plan_and_backs_off_whatever_events_come() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), false);
    for _ in 0..200 {
        waker.wake("fail".into());
        waker.wake("fine".into());
        pass_time(5).await;
    }
    // At 0, 20, 60, 140, 300 and 620 ms.
    assert_eq!(controller.times("fail").len(), 6);
    assert_eq!(controller.times("after fail"), []);
    assert_eq!(controller.load(), [0, 0, 1]);
    assert_eq!(controller.errors_seen.lock().unwrap()[0], "cannot fail: no");
    assert_eq!(controller.times("fine").len(), 200, "a busy key is neither held back nor starved");
}

#[tokio::test(start_paused = true)]
async fn a_plan_hears_of_a_failure_only_once_it_has_repeated() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), false);
    let reconciles_and_errors =
        || (controller.times("fail").len(), controller.errors_seen.lock().unwrap().len());
    waker.wake("fail".into());
    pass_time(30).await;
    assert_eq!(reconciles_and_errors(), (2, 0));
    pass_time(40).await;
    assert_eq!(reconciles_and_errors(), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_one_keys_failure() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), false);
    waker.wake("panic".into());
    pass_time(30).await;
    waker.wake("fine".into());
    pass_time(5).await;
    assert_eq!((controller.times("panic").len(), controller.times("fine").len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn reconciles_for_one_key_never_overlap_and_requests_merge() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), false);
    for _ in 0..10 {
        waker.wake("slow".into());
        pass_time(10).await;
    }
    pass_time(10_000).await;
    let times = controller.times("slow");
    assert_eq!(times.len(), 2);
    assert!(times[1] - times[0] >= SLOW);
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_bounded() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), false);
    (0..40).for_each(|i| waker.wake(format!("slow{i}")));
    pass_time(500).await;
    assert_eq!(controller.times("slow").len(), CONCURRENCY);
    assert_eq!(controller.load(), [40 - CONCURRENCY, CONCURRENCY, 0]);
    pass_time(5000).await;
    assert_eq!(controller.times("slow").len(), 40);
    assert_eq!(controller.load(), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn work_waits_for_leadership() {
    let (term, leadership) = Leadership::channel();
    let (controller, waker) = Scripted::start(leadership, false);
    waker.wake("fine".into());
    pass_time(1000).await;
    assert_eq!(controller.times("fine"), []);
    assert_eq!(controller.load(), [0; 3], "a standby has no backlog");
    term.send_replace(Some(Term::until(Instant::now() + SLOW)));
    pass_time(5).await;
    assert_eq!(controller.times("fine").len(), 1);

    pass_time(2000).await;
    waker.wake("fine".into());
    pass_time(5).await;
    assert_eq!(controller.times("fine").len(), 1, "the term ran out, though nobody said so");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_performs_nothing() {
    let (controller, waker) = Scripted::start(Leadership::unopposed(), true);
    waker.wake("fine".into());
    pass_time(1000).await;
    assert_eq!(controller.times(""), []);
}

#[tokio::test(start_paused = true)]
async fn a_controller_forgets_when_the_lease_goes_and_when_it_comes_back() {
    let (term, leadership) = Leadership::channel();
    let (controller, _waker) = Scripted::start(leadership, false);
    for (is_held, forgotten) in [(false, 0), (true, 0), (true, 0), (false, 1), (false, 1), (true, 2)] {
        term.send_replace(is_held.then(|| Term::until(Instant::now() + SLOW)));
        pass_time(5).await;
        assert_eq!(controller.times("forget").len(), forgotten);
    }
}
