use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use refit_azure::model::VirtualMachine;
use refit_azure::{Connector, Error, Exchange, Kind, Method, Write};
use refit_sandbox::azure::{Effect, Options};

use crate::world::{World, connect, retag, variables};

/// Reads and patches each VM, 256 at a time, under the documented limits.
/// Returns the requests' statuses, and how long they took.
async fn add_an_identity(vms: usize, operation_time: Duration) -> (Vec<u16>, Duration) {
    let world = World::with(Options { throttling: true, operation_time, ..Options::default() }).await;
    let ids: Vec<_> = (0..vms).map(|number| world.add_vm(&format!("vm{number}"))).collect();
    let identity = world.identity("kubelet");
    let add = async |id| {
        let vm: VirtualMachine = world.read(id).await;
        let write = Write::update(id, None, vm.identity.change([&identity], []).as_ref());
        world.client.apply(&write.if_match(vm.etag.as_deref())).await.unwrap();
    };
    let started = Instant::now();
    futures::stream::iter(&ids).for_each_concurrent(256, add).await;
    let outcome = (world.statuses(), started.elapsed());
    let done =
        world.vms().await.unwrap().into_iter().filter(|vm| vm.identity.user_assigned.contains(&identity));
    assert_eq!(done.count(), vms);
    outcome
}

#[tokio::test]
#[ignore = "a benchmark that takes 90 s; run it with --ignored --nocapture"]
async fn a_thousand_vms_get_an_identity_as_fast_as_the_limits_allow() {
    let (statuses, took) = add_an_identity(1000, Duration::from_secs(5)).await;
    let throttled = statuses.iter().filter(|status| **status == 429).count();
    println!(
        "{took:.1?} for {} requests, {throttled} throttled; the write bucket allows 80 s",
        statuses.len()
    );
    assert!(took <= Duration::from_secs(96) && throttled * 100 < statuses.len());
}

#[tokio::test]
async fn a_burst_larger_than_the_buckets_is_never_throttled() {
    assert_eq!(add_an_identity(210, Duration::ZERO).await.0, [200; 630]);
}

#[tokio::test]
async fn without_pacing_the_thirteenth_update_of_a_vm_is_throttled() {
    let world = World::with(Options { throttling: true, ..Options::default() }).await;
    let client = connect(&world.azure, &[("REFIT_AZURE_PACING", "off")]).unwrap();
    let (busy, other) = (retag(&world.add_vm("a"), "blue"), retag(&world.add_vm("b"), "blue"));
    for _ in 0..12 {
        assert!(client.begin(&busy).await.is_ok());
    }
    assert!(matches!(client.begin(&busy).await, Err(Error::Throttled { .. })));
    assert!(client.begin(&other).await.is_ok());
}

#[tokio::test]
async fn retry_after_holds_back_every_credential_and_is_counted() {
    let world = World::new().await;
    let seen = Arc::<Mutex<Vec<Exchange>>>::default();
    let log = seen.clone();
    let connector = Connector::new(&variables(&world.azure, &[])).unwrap();
    let connector = connector.observed_by(move |exchange| log.lock().unwrap().push(*exchange));
    let [first, second] = ["first", "second"]
        .map(|name| connector.connect_from(&variables(&world.azure, &[("AZURE_CLIENT_ID", name)])).unwrap());
    let vm = world.add_vm("a");

    world.once("PATCH", "", Effect::Throttle { seconds: 600 });
    let retry_after = Duration::from_mins(10);
    assert_eq!(first.apply(&retag(&vm, "blue")).await, Err(Error::Throttled { retry_after }));
    assert!(matches!(second.apply(&retag(&vm, "blue")).await, Err(Error::Throttled { .. })));
    second.get::<VirtualMachine>(&vm).await.unwrap();

    let seen: Vec<_> =
        seen.lock().unwrap().iter().map(|sent| (sent.kind, sent.method, sent.status)).collect();
    let kind = Some(Kind::VirtualMachine);
    assert_eq!(seen, [(kind, Method::Patch, Some(429)), (kind, Method::Get, Some(200))]);
    assert_eq!(world.statuses(), [429, 200]);
}
