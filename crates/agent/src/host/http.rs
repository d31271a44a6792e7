//! An HTTP client that finds names as the host does.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

use super::command::Command;

/// Settings with no proxy, that give up on a silent server.
pub fn settings() -> ConfigBuilder<AgentScope> {
    Config::builder()
        .user_agent(concat!("refit-agent/", env!("CARGO_PKG_VERSION")))
        .proxy(None)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_per_read(Some(Duration::from_mins(1)))
}

pub fn client(settings: ConfigBuilder<AgentScope>) -> ureq::Agent {
    ureq::Agent::with_parts(settings.build(), DefaultConnector::default(), HostResolver)
}

/// Asks `getent`, because a static program cannot safely load the name service modules of another libc.
#[derive(Debug)]
struct HostResolver;

impl Resolver for HostResolver {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        const MOST_THAT_UREQ_HOLDS: usize = 16;
        let host = uri.host().ok_or(ureq::Error::HostNotFound)?.trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
        let addresses = host.parse().map_or_else(|_| look_up(host), |address| vec![address]);
        let mut resolved = self.empty();
        for address in addresses.into_iter().take(MOST_THAT_UREQ_HOLDS) {
            resolved.push(SocketAddr::new(address, port));
        }
        if resolved.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(resolved) }
    }
}

fn look_up(host: &str) -> Vec<IpAddr> {
    let answer = Command::new("getent").args(["ahosts", "--", host]).stdout().unwrap_or_default();
    let mut addresses: Vec<_> =
        answer.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    addresses.dedup();
    addresses
}
