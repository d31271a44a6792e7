//! On a paused clock, so minutes of pacing take no time.

use refit_model::odd;
use tokio::task::JoinSet;

use super::*;

fn vm(number: usize) -> ResourceId {
    ResourceId::of_group("s", "g").unwrap().child(Kind::VirtualMachine, &format!("vm{number}")).unwrap()
}

async fn admit(pacer: &Pacer, principal: &str, method: Method, about: &ResourceId) -> Result<Ticket, Error> {
    pacer.admit(Demand { principal, method, target: Target::One(about.kind().unwrap()), about }).await
}

/// When each request was let through, in seconds from the start and in order.
async fn departures(requests: impl Iterator<Item = (String, Method, ResourceId)>) -> Vec<f64> {
    let (pacer, start) = (Arc::new(Pacer::new(true)), Instant::now());
    let tasks: JoinSet<_> = requests
        .map(|(principal, method, about)| {
            let pacer = pacer.clone();
            async move {
                admit(&pacer, &principal, method, &about).await.unwrap();
                start.elapsed().as_secs_f64()
            }
        })
        .collect();
    let mut times = tasks.join_all().await;
    times.sort_by(f64::total_cmp);
    times
}

/// No request comes before the bucket allows, and the last comes at most `slack` seconds after.
fn assert_fits(times: &[f64], capacity: u32, per_second: f64, slack: f64) {
    let earliest = |count: u32| f64::from(count.saturating_sub(capacity)) / per_second;
    for (time, count) in times.iter().zip(1..) {
        assert!(*time >= earliest(count), "request {count} left at {time}");
    }
    let (last, count) = (times[times.len() - 1], u32::try_from(times.len()).unwrap());
    assert!(
        last <= earliest(count) + slack,
        "the last left at {last}, and could have at {}",
        earliest(count)
    );
}

fn headers(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
}

#[tokio::test(start_paused = true)]
async fn a_thousand_requests_use_all_that_their_bucket_allows() {
    assert_fits(&departures((0..1000).map(|n| ("a".into(), Method::Patch, vm(n)))).await, 200, 10.0, 1.1);
    assert_fits(&departures((0..1000).map(|n| ("a".into(), Method::Get, vm(n)))).await, 250, 25.0, 1.1);
}

#[tokio::test(start_paused = true)]
async fn credentials_share_computes_buckets() {
    let times = departures((0..2000).map(|n| (format!("p{}", n % 20), Method::Patch, vm(n)))).await;
    assert_fits(&times, 1500, 500.0 / 60.0, 9.1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_and_its_extensions_share_a_bucket_in_any_spelling() {
    let ids =
        [vm(1), vm(1).as_str().to_uppercase().parse().unwrap(), vm(1).child(Kind::VmExtension, "e").unwrap()];
    let times = departures(ids.into_iter().cycle().take(20).map(|id| ("a".into(), Method::Patch, id))).await;
    assert_fits(&times, 12, 4.0 / 60.0, 9.1);
}

#[tokio::test(start_paused = true)]
async fn one_busy_vm_holds_up_no_other() {
    let busy = (0..30).map(|_| vm(0));
    let times = departures(busy.chain((1..=100).map(vm)).map(|id| ("a".into(), Method::Patch, id))).await;
    assert_eq!(times.iter().filter(|time| **time < 1.0).count(), 11 + 100);
}

#[tokio::test(start_paused = true)]
async fn no_five_minutes_hold_more_than_network_allows() {
    let nic =
        |n: usize| ResourceId::of_group("s", "g").unwrap().child(Kind::NetworkInterface, &n.to_string());
    let times = departures((0..2000).map(|n| ("a".into(), Method::Patch, nic(n).unwrap()))).await;
    assert!(times.windows(1001).all(|window| window[1000] - window[0] > 300.0));
}

#[tokio::test(start_paused = true)]
async fn what_others_spent_is_learned_from_replies() {
    let (pacer, start) = (Pacer::new(true), Instant::now());
    let ticket = admit(&pacer, "a", Method::Patch, &vm(1)).await.unwrap();
    ticket.answered(&headers(
        "x-ms-ratelimit-remaining-resource",
        "Microsoft.Compute/VmssQueuedVMOperations;0",
    ));
    admit(&pacer, "a", Method::Patch, &vm(1)).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);

    ticket.answered(&headers("x-ms-ratelimit-remaining-subscription-writes", "0"));
    admit(&pacer, "a", Method::Patch, &vm(2)).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_429_pauses_the_bucket_that_ran_out_and_no_other() {
    let compute = |value| headers("x-ms-ratelimit-remaining-resource", value);
    // Which of these are then refused: the same VM, another VM, another principal, a read.
    for (headers, by_arm, refused) in [
        (compute("C/UpdateVMSubscriptionMaximum;9,C/UpdateVMResource;0"), false, [true, false, false, false]),
        (compute("C/UpdateVMSubscriptionMaximum;0,C/UpdateVMResource;9"), false, [true, true, true, false]),
        (HeaderMap::new(), false, [true, true, true, false]),
        (HeaderMap::new(), true, [true, true, false, false]),
    ] {
        let pacer = Pacer::new(false);
        admit(&pacer, "a", Method::Patch, &vm(1)).await.unwrap().throttled(&headers, by_arm, SWEEP_EVERY * 2);
        tokio::time::sleep(SWEEP_EVERY).await;
        let mut seen = Vec::new();
        for (principal, method, number) in
            [("a", Method::Patch, 1), ("a", Method::Patch, 2), ("b", Method::Patch, 2), ("a", Method::Get, 1)]
        {
            seen.push(admit(&pacer, principal, method, &vm(number)).await.err());
        }
        assert_eq!(
            seen,
            refused.map(|refused| refused.then_some(Error::Throttled { retry_after: SWEEP_EVERY }))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn requests_held_up_on_the_way_cannot_arrive_as_more_than_a_bucketful() {
    let pacer = Pacer::new(true);
    let mut unanswered = Vec::new();
    while let Ok(ticket) =
        tokio::time::timeout(SWEEP_EVERY, admit(&pacer, "a", Method::Patch, &vm(unanswered.len()))).await
    {
        unanswered.push(ticket.unwrap());
        assert!(unanswered.len() <= 200);
    }
    drop(unanswered);
    assert!(tokio::time::timeout(PATIENCE, admit(&pacer, "a", Method::Patch, &vm(0))).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_is_sat_out() {
    let (pacer, start) = (Pacer::new(true), Instant::now());
    admit(&pacer, "a", Method::Get, &vm(1)).await.unwrap().throttled(&HeaderMap::new(), true, PATIENCE);
    admit(&pacer, "a", Method::Get, &vm(2)).await.unwrap();
    assert_eq!(start.elapsed(), PATIENCE);
}

#[tokio::test(start_paused = true)]
async fn resources_at_rest_are_forgotten() {
    let pacer = Pacer::new(true);
    for number in 0..100 {
        let _turn = pacer.turn_to_write(&vm(number)).await;
        admit(&pacer, "a", Method::Patch, &vm(number)).await.unwrap();
    }
    tokio::time::sleep(SWEEP_EVERY).await;
    let state = pacer.state();
    assert_eq!((state.buckets.len(), state.writers.len()), (0, 0));
}

proptest::proptest! {
    #![proptest_config(odd::config(200))]

    #[test]
    fn no_count_in_a_header_holds_a_request_for_over_a_minute(
        count in odd::text(&["0", "249"]),
        policies in odd::text(&["Microsoft.Compute/UpdateVMResource;0,Microsoft.Compute/UpdateVMSubscriptionMaximum;7"]),
    ) {
        let named = [("x-ms-ratelimit-remaining-subscription-writes", count), ("x-ms-ratelimit-remaining-resource", policies)];
        let valid = named.into_iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let waited = runtime.block_on(async {
            let (pacer, start) = (Pacer::new(true), Instant::now());
            admit(&pacer, "a", Method::Patch, &vm(0)).await.unwrap().answered(&valid.collect());
            admit(&pacer, "a", Method::Patch, &vm(0)).await.unwrap();
            start.elapsed()
        });
        proptest::prop_assert!(waited <= Duration::from_mins(1));
    }
}
