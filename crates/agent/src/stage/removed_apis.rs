//! Asks this control plane's own API server which removed APIs are in use.
//!
//! Each server counts only its own requests, and the operator reaches just one of several.

use anyhow::{Context, Result};
use refit_protocol::removed_apis::{RemovedApi, among};
use refit_protocol::{Request, Role, Step, Version};

use super::check::{Check, Findings};
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, patiently};
use crate::host::manifests::{self, API_SERVER};
use crate::state::State;

pub fn check(state: &State, request: &Request, findings: &mut Findings) {
    let is_ahead_of_time = matches!(request.step, Step::Check | Step::Stage);
    let is_ignored = Check::RemovedAPIs.is_ignored(&request.ignore_preflight_errors);
    // After another finding, this host's API server may be the very thing that is down.
    if request.role == Role::Worker || !is_ahead_of_time || is_ignored || findings.block() {
        return;
    }
    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    findings.add_all(
        Check::RemovedAPIs,
        problems(kubectl, &request.target, request.later.last().unwrap_or(&request.target)),
    );
}

fn problems(kubectl: Kubectl, target: &Version, last: &Version) -> Result<Vec<String>> {
    if !are_several_and_behind(&kubectl.api_servers()?, target) {
        return Ok(Vec::new());
    }
    let own = kubectl.at(manifests::advertised_endpoint(&manifests::read(API_SERVER)?)?);
    let metrics = patiently(|| own.metrics()).context("cannot read this API server's metrics")?;
    Ok(among(&metrics).iter().filter(|api| api.is_gone_in(last)).map(RemovedApi::problem).collect())
}

/// Once one server has the new minor version it is too late, and stopping would only keep them mixed.
fn are_several_and_behind(servers: &[(String, Version)], target: &Version) -> bool {
    servers.len() > 1 && servers.iter().all(|(_, runs)| runs.minors_behind(target) > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_asks_only_before_the_first_of_several_servers_moves() {
        let asks = |minors: &[u64]| {
            let servers: Vec<_> =
                minors.iter().map(|&minor| (String::new(), Version::new(1, minor, 0))).collect();
            are_several_and_behind(&servers, &Version::new(1, 32, 3))
        };
        assert!(asks(&[31, 31]));
        assert!(!asks(&[31]) && !asks(&[32, 31]) && !asks(&[32, 32]));
    }
}
