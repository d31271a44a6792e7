//! Replies that are damaged, huge or endless.

use proptest::prelude::*;
use refit_model::odd;
use serde_json::{Value, json};

use super::read::Trail;
use super::write::{by_provisioning_state, by_status};
use super::*;
use crate::model::{Disk, Machine, NetworkInterface, ScaleSet, Sku, VirtualMachine, decode};
use crate::{Operation, Polling, Progress};

const VM: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a";

fn failed_operation() -> Value {
    let error = json!({"code": "Conflict", "message": "it is in progress", "details": [{"code": "Inner"}]});
    json!({"status": "Failed", "properties": {"provisioningState": "Failed"}, "error": error})
}

/// With fields of each kind that Refit reads.
fn resource() -> Value {
    let storage =
        json!({"imageReference": {"id": "i"}, "osDisk": {"managedDisk": {"id": VM}, "diskSizeGB": 30}});
    json!({
        "id": VM, "name": "a", "etag": "1", "tags": {"a": "b"}, "zones": ["1"], "managedBy": VM,
        "sku": {"name": "small", "capacity": 2},
        "identity": {"type": "UserAssigned", "userAssignedIdentities": {VM: {}}},
        "capabilities": [{"name": "vCPUs", "value": "2"}],
        "properties": {
            "provisioningState": "Succeeded", "storageProfile": storage, "virtualMachineScaleSet": {"id": VM},
            "virtualMachineProfile": {"storageProfile": storage},
        },
    })
}

/// Either its JSON or its text is damaged.
fn body(sample: Value) -> impl Strategy<Value = Vec<u8>> {
    let text = odd::text(&[&sample.to_string(), "<html>Bad gateway</html>", &"[".repeat(1000)]);
    prop_oneof![odd::json(sample).prop_map(|value| value.to_string()), text].prop_map(String::into_bytes)
}

fn reply(body: Vec<u8>) -> Reply {
    Reply { status: 200, headers: HeaderMap::new(), body }
}

proptest! {
    #![proptest_config(odd::config(200))]

    #[test]
    fn an_error_is_always_one_short_line(body in body(failed_operation()), status in 400..600u16) {
        let error = ApiError::read(Some(status), &body, &[]);
        prop_assert!(odd::is_presentable(&error.to_string()));
        prop_assert_ne!(error.reason(), Reason::NotFound);
    }

    #[test]
    fn damage_never_turns_a_failed_operation_into_a_success(body in body(failed_operation())) {
        let operation = Operation { method: Method::Put, resource: VM.parse().unwrap(), polling: Polling::Resource };
        let reply = reply(body);
        let progress = by_status(operation.clone(), &reply);
        prop_assert_ne!(&progress, &Ok(Progress::Succeeded));
        for outcome in [progress, by_provisioning_state(operation, &reply)] {
            if let Ok(Progress::Failed(error)) | Err(error) = outcome {
                prop_assert!(odd::is_presentable(&error.to_string()));
            }
        }
    }

    #[test]
    fn a_resource_is_read_or_refused_in_one_short_line(body in body(resource())) {
        let errors = [
            decode::<VirtualMachine>(&body).err(), decode::<ScaleSet>(&body).err(), decode::<Disk>(&body).err(),
            decode::<NetworkInterface>(&body).err(), decode::<Machine>(&body).err(), decode::<Sku>(&body).err(),
        ];
        for error in errors.into_iter().flatten() {
            prop_assert!(matches!(&error, Error::Malformed(text) if odd::is_presentable(text)), "{error}");
        }
    }

    #[test]
    fn no_retry_after_holds_a_request_for_over_an_hour(text in odd::text(&["17", "Fri, 31 Dec 9999 23:59:59 GMT"])) {
        let mut reply = reply(Vec::new());
        reply.headers.extend(HeaderValue::try_from(text).ok().map(|value| (RETRY_AFTER, value)));
        prop_assert!(reply.retry_after() <= Some(Duration::from_hours(1)));
    }

    #[test]
    fn a_link_stays_at_arm_or_is_refused(link in odd::text(&["https://arm.test/a?b=c", "https://arm.test"])) {
        match Cloud::custom("https://login.test", "https://arm.test", None).unwrap().link(&link) {
            Ok(url) => prop_assert!(url.as_str().starts_with("https://arm.test/") && link.len() <= 16 << 10),
            Err(error) => prop_assert!(odd::is_presentable(&error.to_string())),
        }
    }

    #[test]
    fn an_id_that_is_accepted_reaches_the_server_as_it_is(text in odd::text(&[VM, &format!("{VM}/extensions/b")])) {
        match text.parse::<ResourceId>() {
            Ok(id) => {
                let url = Cloud::named("").unwrap().url(id.as_str(), "1");
                prop_assert_eq!(url.path_segments().unwrap().count(), text.matches('/').count());
                prop_assert_eq!(url.query(), Some("api-version=1"));
                prop_assert!(odd::is_presentable(&text) && text.ends_with(id.name()));
                prop_assert!(id.parent().is_none_or(|parent| text.starts_with(parent.as_str())));
                prop_assert_eq!(ResourceId::from_provider_id(&id.provider_id()), Ok(id));
            }
            Err(error) => prop_assert!(odd::is_presentable(&error.to_string())),
        }
    }
}

#[test]
fn a_listing_that_never_ends_is_given_up_at_the_first_limit() {
    for (items, bytes, pages, cause) in [
        (0, 20, 100, "never end"),
        (1, 200, 10_000, "never end"),
        (1000, 16 << 20, 16, "larger than 256 MiB"),
    ] {
        let mut trail = Trail::default();
        let refusal =
            (0..20_000).find_map(|page| Some((page, trail.follow(page.to_string(), items, bytes).err()?)));
        assert!(
            matches!(refusal, Some((page, error)) if page == pages && error.to_string().ends_with(cause))
        );
    }
}
