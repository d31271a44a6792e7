use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use refit_protocol::{REQUEST_VARIABLE, Request};
use serde::de::DeserializeOwned;

/// Short and flat, so that a restarted API server is found before much has happened.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A server that is starting may refuse anything for a moment.
const SILENT_FAILURES: u32 = 50;

/// A watch that outlives every outage, and tells of a long one.
pub fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = Event<K>> + Send + Unpin
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (url, mut failures) = (api.resource_url().to_owned(), 0_u32);
    let events = watcher(api, config).filter_map(move |event| {
        match &event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => failures = 0,
            Err(error) => {
                if failures == SILENT_FAILURES {
                    eprintln!("The sandbox keeps trying to watch {url}: {error}");
                }
                failures = failures.saturating_add(1);
            }
        }
        async {
            if event.is_err() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            event.ok()
        }
    });
    Box::pin(events)
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn phase_of(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase_of(pod), "Succeeded" | "Failed")
}

pub fn is_agent(pod: &Pod) -> bool {
    pod.labels().contains_key(refit_api::names::AGENT_FOR)
}

/// The name of the container that holds an agent's request, and the request.
pub fn request_of(pod: &Pod) -> Option<(&str, Result<Request, refit_protocol::DecodeError>)> {
    pod.spec.as_ref()?.containers.iter().find_map(|container| {
        let variable = container.env.as_ref()?.iter().find(|variable| variable.name == REQUEST_VARIABLE)?;
        Some((container.name.as_str(), Request::decode(variable.value.as_deref()?)))
    })
}
