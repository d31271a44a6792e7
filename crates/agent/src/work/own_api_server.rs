//! Keeps a control plane's new kubelet from the API servers that are still a minor version behind.
//!
//! No kubelet may be newer than its API server. One of v1.31 that a load balancer sends to a server of
//! v1.30 cannot list Services, and starts no container. kubeadm does the same as this from v1.33 on.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request, Role};
use serde_json::Value;

use crate::host::files;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl};
use crate::host::manifests::{self, API_SERVER};
use crate::kubelet::Kubelet;
use crate::state::State;

/// Says so if it changes the kubelet's kubeconfig.
pub fn prefer(state: &State, request: &Request) -> Result<Option<String>> {
    if request.role == Role::Worker || !request.replaces(Binary::Kubelet) {
        return Ok(None);
    }
    let kubelet = Kubelet::inspect()?;
    let path = Path::new(kubelet.kubeconfig());
    let own = manifests::advertised_endpoint(&manifests::read(API_SERVER)?)?;
    let kubeconfig = files::read_yaml(path)?.unwrap_or_default();
    let Some(server) = shared_server(&kubeconfig, own) else { return Ok(None) };
    let servers = Kubectl::staged(state, ADMIN_KUBECONFIG).api_servers()?;
    if servers.iter().all(|(node, runs)| *node == request.node || runs.minors_behind(&request.target) == 0) {
        return Ok(None);
    }

    Kubectl::staged(state, path).at(own).get_patiently("/version").with_context(|| {
        format!("the new kubelet must not reach an older API server, and its own does not answer at {own}")
    })?;
    let text = files::read_if_present(path)?.unwrap_or_default();
    files::rewrite(path, &text.replace(server, &format!("https://{own}")))?;
    Ok(Some(format!(
        "{} now names the node's own API server, since a kubelet must not reach an older one",
        path.display()
    )))
}

/// The kubeconfig's server, unless it is this host's own already.
fn shared_server(kubeconfig: &Value, own: SocketAddr) -> Option<&str> {
    let named =
        |list: &str, name: &Value| kubeconfig[list].as_array()?.iter().find(|item| item["name"] == *name);
    let context = named("contexts", &kubeconfig["current-context"])?;
    let server = named("clusters", &context["context"]["cluster"])?["cluster"]["server"].as_str()?;
    let address = server.trim_start_matches("https://").trim_end_matches('/');
    // On another port of the loopback address there would be a load balancer.
    let is_own = address.rsplit_once(':').is_some_and(|(host, port)| {
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        port.parse() == Ok(own.port())
            && (host == "localhost" || ip.is_ok_and(|ip| ip == own.ip() || ip.is_loopback()))
    });
    (!is_own).then_some(server)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_server_that_may_be_anothers_is_replaced() {
        let is_shared = |server: &str| {
            let kubeconfig = json!({
                "current-context": "node",
                "contexts": [{"name": "node", "context": {"cluster": "b"}}],
                "clusters": [{"name": "a", "cluster": {"server": "x"}}, {"name": "b", "cluster": {"server": server}}],
            });
            shared_server(&kubeconfig, "10.0.0.1:6443".parse().unwrap()) == Some(server)
        };
        for own in [
            "https://10.0.0.1:6443",
            "https://127.0.0.1:6443/",
            "https://localhost:6443",
            "https://[::1]:6443",
        ] {
            assert!(!is_shared(own), "{own}");
        }
        for shared in
            ["https://lb.test:6443", "https://lb.test", "https://10.0.0.2:6443", "https://127.0.0.1:8443"]
        {
            assert!(is_shared(shared), "{shared}");
        }
    }
}
