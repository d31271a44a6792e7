//! The limits that Microsoft documents. Buckets refill in whole steps, the harsher reading of them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;

use super::message::{Outcome, Reply, Request};
use super::types::{Type, parent, subscription};

/// Capacity, and the tokens added at each step.
type Size = (u32, u32);

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

struct Bucket {
    tokens: u32,
    stepped_at: Instant,
}

#[derive(Default)]
pub(super) struct Throttle(HashMap<String, Bucket>);

impl Throttle {
    /// Spends a request's tokens, and returns the headers that report what is left.
    pub fn charge(&mut self, request: &Request, now: Instant) -> Outcome<Vec<(String, String)>> {
        let subscription = subscription(&request.path);
        let principal = request.principal.as_deref().unwrap_or_default();
        let (class, (capacity, refill)) = match request.method.as_str() {
            "GET" => ("reads", (250, 25)),
            "DELETE" => ("deletes", (200, 10)),
            _ => ("writes", (200, 10)),
        };
        let (left, wait) = self.spend(
            now,
            SECOND,
            &[
                (format!("{class} {subscription} {principal}"), (capacity, refill)),
                (format!("{class} {subscription}"), (capacity * 15, refill * 15)),
            ],
        );
        let mut headers = vec![
            (format!("x-ms-ratelimit-remaining-subscription-{class}"), left[0].to_string()),
            (format!("x-ms-ratelimit-remaining-subscription-global-{class}"), left[1].to_string()),
        ];
        let refusal = match wait {
            Some(wait) => {
                Some((Reply::error(429, "SubscriptionRequestsThrottled", "Too many requests."), wait))
            }
            None => self.charge_provider(request, now, &mut headers).map(|wait| (provider_refusal(), wait)),
        };
        let Some((mut reply, wait)) = refusal else { return Ok(headers) };
        reply.headers.extend(headers);
        Err(reply.header("retry-after", wait.as_secs_f64().ceil().to_string()))
    }

    fn charge_provider(
        &mut self,
        request: &Request,
        now: Instant,
        headers: &mut Vec<(String, String)>,
    ) -> Option<Duration> {
        let (path, subscription) = (&request.path, subscription(&request.path));
        if Type::at(path).is_some_and(|kind| kind.provider() == "Microsoft.Network") {
            let (class, allowed) = if request.is_write() { ("writes", 1000) } else { ("reads", 10_000) };
            return self
                .spend(now, 5 * MINUTE, &[(format!("network {class} {subscription}"), (allowed, allowed))])
                .1;
        }
        let (policy, resource, each, all) = compute_policy(request)?;
        let mut buckets = vec![(format!("{policy}SubscriptionMaximum {subscription}"), all)];
        buckets.extend(each.map(|each| (format!("{policy}Resource {resource}"), each)));
        let (left, wait) = self.spend(now, MINUTE, &buckets);
        let entries = ["SubscriptionMaximum", "Resource"].iter().zip(left);
        let mut entries: Vec<_> =
            entries.map(|(suffix, left)| format!("Microsoft.Compute/{policy}{suffix};{left}")).collect();
        if policy.contains("ScaleSet") && request.is_write() {
            // Azure sends this zero with successes too.
            entries.push("Microsoft.Compute/VmssQueuedVMOperations;0".to_owned());
        }
        headers.push(("x-ms-ratelimit-remaining-resource".to_owned(), entries.join(",")));
        wait
    }

    /// Takes a token from every bucket, or from none. Returns what each has left, and any wait.
    fn spend(
        &mut self,
        now: Instant,
        step: Duration,
        buckets: &[(String, Size)],
    ) -> (Vec<u32>, Option<Duration>) {
        let mut wait = None;
        for (key, (capacity, refill)) in buckets {
            let bucket =
                self.0.entry(key.to_lowercase()).or_insert(Bucket { tokens: *capacity, stepped_at: now });
            while now - bucket.stepped_at >= step {
                bucket.tokens = (bucket.tokens + refill).min(*capacity);
                bucket.stepped_at += step;
            }
            if bucket.tokens == 0 {
                wait = wait.max(Some(bucket.stepped_at + step - now));
            }
        }
        let left = buckets.iter().filter_map(|(key, _)| {
            let bucket = self.0.get_mut(&key.to_lowercase())?;
            bucket.tokens -= u32::from(wait.is_none());
            Some(bucket.tokens)
        });
        (left.collect(), wait)
    }
}

/// Compute leaves out the `error` wrapper here, and uses the code that also means "over quota".
pub(super) fn provider_refusal() -> Reply {
    let message = "This subscription has sent too many requests.";
    let details = json!([{"code": "TooManyRequests", "message": message}]);
    Reply::json(429, &json!({"code": "OperationNotAllowed", "message": message, "details": details}))
}

/// The policy's name, the resource charged, and the sizes for one resource and for the subscription.
fn compute_policy(request: &Request) -> Option<(&'static str, &str, Option<Size>, Size)> {
    let path = request.path.as_str();
    if request.is_poll() {
        let is_compute = path.contains("/Microsoft.Compute/");
        return is_compute.then_some(("GetOperation", path, Some((45, 15)), (15_000, 5000)));
    }
    let (kind, resource) = match Type::at(path) {
        _ if request.method == "POST" => (Type::at(parent(path))?, parent(path)),
        Some(Type::Extension) => (Type::Extension, parent(path)),
        kind => (kind?, path),
    };
    let (read, write) = (Some((36, 12)), Some((12, 4)));
    let (policy, each, all) = match (kind, if request.is_listing() { "LIST" } else { &request.method }) {
        (Type::Vm, "LIST") => ("HighCostGet", None, (900, 300)),
        (Type::Vm | Type::Extension, "GET" | "LIST") => ("LowCostGet", read, (24_000, 8000)),
        (Type::Vm, "PUT") => ("PutVM", write, (1500, 500)),
        (Type::Vm, "DELETE") => ("DeleteVM", write, (1500, 500)),
        (Type::Vm | Type::Extension, _) => ("UpdateVM", write, (1500, 500)),
        (Type::ScaleSet | Type::Instance, "LIST") => ("HighCostGetVMScaleSet", None, (1080, 360)),
        (Type::ScaleSet, "GET") => ("GetVMScaleSet", read, (2400, 800)),
        (Type::ScaleSet, "PUT") => ("CreateVMScaleSet", write, (375, 125)),
        (Type::ScaleSet, "DELETE") => ("DeleteVMScaleSet", write, (525, 175)),
        (Type::ScaleSet, _) => ("VMScaleSetActions", write, (1500, 500)),
        (Type::Instance, "GET") => ("GetVMScaleSetVM", read, (6000, 2000)),
        (Type::Instance, "DELETE") => ("DeleteVMScaleSetVM", write, (1500, 500)),
        (Type::Instance, _) => ("UpdateVMScaleSetVM", write, (1500, 500)),
        _ => return None,
    };
    Some((policy, resource, each, all))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests pass at one instant, each to a resource of its own, and the refusal that follows.
    fn burst(
        throttle: &mut Throttle,
        now: Instant,
        method: &str,
        kind: Type,
        principals: usize,
    ) -> (usize, Reply) {
        let refusal = |number: usize| {
            let request = Request {
                method: method.to_owned(),
                path: format!("/subscriptions/s/resourceGroups/g/providers/{}/{number}", kind.name()),
                principal: Some((number % principals).to_string()),
                ..Request::default()
            };
            Some((number, throttle.charge(&request, now).err()?))
        };
        (0..5000).find_map(refusal).unwrap()
    }

    #[test]
    fn each_bucket_holds_and_regains_what_is_documented() {
        for (method, kind, principals, capacity, seconds, regained) in [
            ("GET", Type::Vm, 1, 250, 1, 25),
            ("PATCH", Type::Vm, 1, 200, 1, 10),
            ("GET", Type::Disk, 20, 3750, 1, 375),
            ("PATCH", Type::Vm, 20, 1500, 60, 500),
            ("PUT", Type::ScaleSet, 20, 375, 60, 125),
            ("PATCH", Type::Nic, 20, 1000, 300, 1000),
        ] {
            let (mut throttle, start) = (Throttle::default(), Instant::now());
            let (passed, refusal) = burst(&mut throttle, start, method, kind, principals);
            assert_eq!((passed, refusal.status), (capacity, 429), "{method} {kind:?}");
            assert!(
                refusal.headers.contains(&("retry-after".to_owned(), seconds.to_string())),
                "{refusal:?}"
            );
            assert_eq!(burst(&mut throttle, start + SECOND * seconds, method, kind, principals).0, regained);
        }
    }
}
