use std::time::Duration;

use refit_azure::{Error, Kind, Operation, Polling, Progress, Reason, Write};
use refit_sandbox::azure::{Azure, Effect, Fault, Options};
use serde_json::json;

use crate::world::{World, connect, reply, retag};

fn failure(progress: Result<Progress, Error>) -> Error {
    match progress {
        Ok(Progress::Failed(error)) => error,
        other => panic!("it did not fail: {other:?}"),
    }
}

/// The same operation, followed through its `Location` header.
fn by_location(operation: Operation) -> Operation {
    let Polling::Status(url) = &operation.polling else { panic!("{operation:?}") };
    Operation { polling: Polling::Location(format!("{url}&monitor=true")), ..operation }
}

#[tokio::test]
async fn a_stored_operation_is_resumed_by_another_process() {
    let world = World::new().await;
    for way in [std::convert::identity, by_location, |operation| Operation {
        polling: Polling::Resource,
        ..operation
    }] {
        let vm = world.add_vm("a");
        for write in [retag(&vm, "blue"), Write::delete(&vm)] {
            let held = world.azure.inject(Fault::new("*", "", Effect::HoldOperation));
            let stored = serde_json::to_string(&way(world.begin(&write).await)).unwrap();

            let (restarted, operation) =
                (connect(&world.azure, &[]).unwrap(), serde_json::from_str(&stored).unwrap());
            assert!(
                matches!(restarted.poll(&operation).await, Ok(Progress::Running { .. })),
                "{operation:?}"
            );
            held.lift();
            assert_eq!(restarted.poll(&operation).await, Ok(Progress::Succeeded), "{operation:?}");
            assert!(format!("{operation:?}").len() < 500);
        }
    }
    assert_eq!(world.azure.requests().iter().filter(|request| request.is_write()).count(), 6);
}

#[tokio::test]
async fn an_update_that_names_no_operation_is_followed_on_the_vm() {
    let world = World::with(Options { vm_updates_have_links: false, ..Options::default() }).await;
    let write = retag(&world.add_vm("a"), "blue");
    world.once("PATCH", "", Effect::fail_operation("InternalError"));
    assert_eq!(
        world.client.apply(&write).await.unwrap_err().to_string(),
        "Azure's operation failed (Failed)"
    );
    assert_eq!(world.client.apply(&write).await, Ok(()));
    assert!(!world.azure.requests().iter().any(refit_sandbox::azure::Request::is_poll));
}

#[tokio::test]
async fn the_next_poll_comes_when_azure_says() {
    let world = World::with(Options { operation_time: Duration::from_mins(1), ..Options::default() }).await;
    let operation = world.begin(&retag(&world.add_vm("a"), "blue")).await;
    let running = |seconds| {
        Ok(Progress::Running { operation: operation.clone(), retry_after: Duration::from_secs(seconds) })
    };
    assert_eq!(world.client.poll(&operation).await, running(10));
    for (header, seconds) in
        [("61", 61), ("soon", 5), ("99999999999999", 3600), ("Fri, 01 Jan 2100 00:00:00 GMT", 3600)]
    {
        world.once("GET", "", reply(200, &[("retry-after", header)], json!({"status": "InProgress"})));
        assert_eq!(world.client.poll(&operation).await, running(seconds), "{header}");
    }
}

#[tokio::test]
async fn a_failed_operation_gives_its_cause() {
    let world = World::new().await;
    let vm = world.add_vm("a");
    world.once("PATCH", "", Effect::fail_operation("ZonalAllocationFailed"));
    let operation = world.begin(&retag(&vm, "blue")).await;
    for operation in [by_location(operation.clone()), operation] {
        assert_eq!(failure(world.client.poll(&operation).await).reason(), Reason::Capacity);
    }
    assert_eq!(world.stored(&vm)["tags"], json!({"Theirs": "x"}));
    assert_eq!(world.stored(&vm)["properties"]["provisioningState"], "Failed");
}

#[tokio::test]
async fn a_deletion_displaces_an_update_and_refuses_the_next() {
    let world = World::with(Options { operation_time: Duration::from_mins(1), ..Options::default() }).await;
    let vm = world.add_vm("a");
    let update = world.begin(&retag(&vm, "blue")).await;
    world.begin(&Write::delete(&vm)).await;
    assert_eq!(failure(world.client.poll(&update).await).reason(), Reason::Busy);
    assert_eq!(world.client.begin(&retag(&vm, "red")).await.unwrap_err().reason(), Reason::Busy);
}

#[tokio::test]
async fn a_poll_that_fails_does_not_end_the_operation() {
    let world = World::new().await;
    let write = retag(&world.add_vm("a"), "blue");
    let operation = world.begin(&write).await;
    for effect in [
        Effect::refuse(500, "InternalError"),
        Effect::Throttle { seconds: 0 },
        Effect::LoseReply,
        reply(200, &[], "{}"),
    ] {
        world.azure.inject(Fault::new("GET", "/operations/", effect.clone()).times(4));
        for _ in 0..4 {
            assert!(world.client.poll(&operation).await.is_err(), "{effect:?}");
        }
    }
    assert_eq!(world.client.poll(&operation).await, Ok(Progress::Succeeded));

    world.azure.inject(Fault::new("GET", "/operations/", Effect::refuse(404, "NotFound")).times(2));
    assert_eq!(world.client.apply(&write).await, Ok(()));
}

#[tokio::test]
async fn an_expired_operation_is_lost_and_says_nothing_of_the_resource() {
    let world = World::new().await;
    let write = retag(&world.add_vm("a"), "blue");
    let operation = world.begin(&write).await;
    world.azure.forget_operations();
    for _ in 0..2 {
        assert_eq!(world.client.poll(&operation).await.unwrap_err().reason(), Reason::Other);
    }
    assert!(matches!(failure(world.client.poll(&operation).await), Error::OperationLost(_)));
}

#[tokio::test]
async fn no_operation_is_polled_at_another_origin() {
    let (world, other) = (World::new().await, Azure::start().await.unwrap());
    let (write, elsewhere) = (retag(&world.add_vm("a"), "blue"), format!("{}/operation", other.endpoint()));
    for header in ["azure-asyncoperation", "location"] {
        world.once("PATCH", "", reply(202, &[(header, &elsewhere)], ""));
        assert!(matches!(world.client.apply(&write).await, Err(Error::ForeignLink { .. })));
    }
    let tampered = Operation { polling: Polling::Status(elsewhere), ..world.begin(&write).await };
    assert!(matches!(failure(world.client.poll(&tampered).await), Error::ForeignLink { .. }));
}

#[tokio::test]
async fn networks_429_for_a_locked_resource_pauses_nothing() {
    let world = World::new().await;
    world.add_vm("a");
    let write = retag(&world.id(Kind::NetworkInterface, "a"), "blue");
    world.once("PATCH", "", Effect::refuse(429, "RetryableErrorDueToAnotherOperation"));
    assert_eq!(world.client.begin(&write).await.unwrap_err().reason(), Reason::Busy);
    assert_eq!(world.client.begin(&write).await, Ok(Progress::Succeeded));
}
