//! Restarts the kubelet, and observes it and its static pods until there is a verdict.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use refit_protocol::{Request, Version};

use super::at_once::Restart;
use super::health::{self, Judge, NodeView, Observation, Verdict};
use super::settling::{self, Seen};
use crate::failure::Failure;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, patiently};
use crate::host::{http, manifests, systemd};
use crate::kubelet::{Kubelet, UNIT, api};
use crate::stage::Check;
use crate::state::State;
use crate::{excerpt, log};

const POLL: Duration = Duration::from_millis(500);

/// Returns a note if the API server could not confirm the kubelet's health.
pub fn restart_kubelet(
    state: &State,
    request: &Request,
    version: &Version,
    deadline: Duration,
) -> Result<Option<String>, Failure> {
    log(format_args!("restarting the kubelet as {version}"));
    let restarted_at = SystemTime::now();
    // systemd may yet succeed on its own, so only the observations decide.
    if let Err(error) = systemd::restart(UNIT) {
        log(format_args!("{error:#}"));
    }
    judge_kubelet(state, request, version, deadline, restarted_at)
}

fn judge_kubelet(
    state: &State,
    request: &Request,
    version: &Version,
    deadline: Duration,
    restarted_at: SystemTime,
) -> Result<Option<String>, Failure> {
    let kubelet = Kubelet::inspect()?;
    let kubectl = Kubectl::at_hand(state, &kubelet);
    let node_path = format!("/api/v1/nodes/{}", request.node);

    let (started, mut judge) = (Instant::now(), Judge::new(deadline));
    let mut first_process = None;
    loop {
        let node = kubectl.get(&node_path).map_or(NodeView::Unknown, |node| NodeView::of(&node, version));
        let process = healthy_process(kubelet.health_address(), &mut first_process);
        match judge.observe(started.elapsed(), Observation { process, node }) {
            None => {}
            Some(Verdict::Healthy) => return Ok(None),
            Some(Verdict::Unconfirmed) => {
                return Ok(Some("the API server could not be asked to confirm it".into()));
            }
            Some(Verdict::Unhealthy(problem)) => {
                let seconds = deadline.as_secs();
                let cause = format!("kubelet {version} was not healthy within {seconds}s: {problem}");
                return Err(Failure::new(cause).with_log(kubelet_errors(restarted_at)));
            }
        }
        sleep(POLL);
    }
}

/// Asks the kubelet itself, through the API server: mirror pods may still show what the old kubelet saw.
/// They stand in only if the kubelet cannot be asked: by the end of the wait, it has renewed them.
/// The API server's pod is Ready only while it reaches etcd.
pub fn static_pods(state: &State, request: &Request) -> Result<(), Failure> {
    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    let components = manifests::components();
    let may_be_unreachable = Check::KubeletApi.is_ignored(&request.ignore_preflight_errors);
    let started_at = SystemTime::now();
    let settled = settling::settle(state, health::STEADY, &AtomicBool::new(false), || {
        let pods = match api::pods(&kubectl, &request.node) {
            Err(error) if may_be_unreachable || api::is_forbidden(&error) => {
                api::mirror_pods(&kubectl, &request.node)
            }
            pods => pods,
        };
        Ok(match pods.map(|pods| health::unready_components(&pods, &components, &request.node)) {
            Ok(unready) if unready.is_empty() => Seen::Ready,
            Ok(unready) => Seen::Unready(format!("{} not Ready", unready.join(", "))),
            Err(error) => Seen::Outage(format!("{error:#}")),
        })
    });
    settled.map_err(|failure| failure.with_log(kubelet_errors(started_at)))
}

/// For after a boot. If the wait is in vain, whatever needed the server will say so.
pub fn own_api_server(state: &State) {
    let Ok(endpoint) =
        manifests::read(manifests::API_SERVER).and_then(|pod| manifests::advertised_endpoint(&pod))
    else {
        return;
    };
    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    // Its load balancer may take longer to notice it.
    patiently(|| kubectl.clone().at(endpoint).readyz().and_then(|()| kubectl.readyz())).ok();
}

/// Judges the kubelet and the components side by side, after they were restarted together.
pub fn control_plane(restart: &Restart<'_>, deadline: Duration) -> Result<Option<String>, Failure> {
    let (components, is_moot) = (restart.observer()?, AtomicBool::new(false));
    thread::scope(|scope| {
        let kubelet = scope.spawn(|| {
            judge_kubelet(restart.state, restart.request, restart.kubelet(), deadline, SystemTime::now())
                .inspect_err(|_| is_moot.store(true, Ordering::Relaxed))
        });
        let settled = settling::settle(restart.state, Duration::ZERO, &is_moot, components);
        let kubelet = kubelet.join().unwrap_or_else(|_| Err(Failure::new("the kubelet could not be judged")));
        settled.and(kubelet)
    })
}

/// A crash loop gets one explanation, at whichever point of it the kubelet is seen.
fn healthy_process(address: Option<SocketAddr>, first: &mut Option<u32>) -> Result<u32, String> {
    const EXITS: &str = "it exits after starting";
    let process = systemd::main_process(UNIT).map_err(|error| format!("{error:#}"))?;
    let process = process.ok_or(EXITS)?;
    let has_restarted = *first.get_or_insert(process) != process;
    if let Some(address) = address {
        let client =
            http::client(http::settings().max_redirects(0).timeout_global(Some(Duration::from_secs(3))));
        let answer = client.get(format!("http://{address}/healthz")).call();
        match answer {
            Err(ureq::Error::Io(_)) if has_restarted => return Err(EXITS.to_owned()),
            Err(error) => return Err(format!("its health check fails ({error})")),
            Ok(_) => {}
        }
    }
    Ok(process)
}

pub fn kubelet_errors(since: SystemTime) -> Vec<String> {
    excerpt::last_errors(&systemd::log_since(UNIT, since).unwrap_or_else(|error| format!("{error:#}")))
}
