//! `refit plan` with no goal: what the cluster runs, what is newer, and what to run next.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, ClusterUpgradeSpec, Procedure};
use refit_protocol::{Channel, Source, Version, releases};
use refit_runtime::{Index, Scope, Table, View, clock};
use refit_upgrade::observe::{Cluster, Node};
use serde::{Deserialize, Serialize};

use super::due::Hosts;
use super::resolve;
use crate::args::{Global, Goal};
use crate::connection::Connection;
use crate::objects::list;
use crate::{agent, show, signals};

/// As their containers are named, in the order in which they are shown.
const COMPONENTS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd", "kube-proxy", "coredns"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub server_version: Version,
    pub components: Vec<Component>,
    pub support: Support,
    pub source: Source,
    /// The newest release of the running minor version, if the source was asked and has one.
    pub patch: Option<Version>,
    pub latest: Option<Version>,
    /// Why the source's releases are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unasked: Option<String>,
    /// With --check-hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Hosts>,
    pub next: Vec<Advice>,
}

/// One version of one component, and where it runs.
#[derive(Serialize)]
pub struct Component {
    pub name: &'static str,
    pub version: String,
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Support {
    pub minor: String,
    pub supported: bool,
    /// The year and month, as in 2026-10.
    pub end_of_life: Option<String>,
    pub message: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Advice {
    pub command: String,
    pub purpose: String,
}

pub async fn run(global: &Global, goal: &Goal, check_hosts: bool) -> Result<ExitCode> {
    let procedure = goal.procedure(None);
    let any = Version::new(1, 0, 0);
    let reaches_source =
        Procedure { source: procedure.source.clone(), host: procedure.host.clone(), ..Procedure::default() };
    if goal.spec(Some(&any))
        != (ClusterUpgradeSpec { procedure: reaches_source, ..ClusterUpgradeSpec::to(any) })
    {
        bail!(
            "without --to, only the flags about the source and the agent count; add one, such as --to latest"
        );
    }
    let connection = &Connection::open(global).await?;
    let server = connection.server_version().await?;
    let cluster = Cluster::new(&connection.client, &connection.namespace);
    let pods = Index::<SystemPod>::of::<Pod>(&connection.client, Scope::namespace("kube-system"));
    let (nodes, pods, upgrades) =
        tokio::join!(cluster.read_nodes(), pods.list(), list::<ClusterUpgrade>(connection));
    let failed = |error| connection.failure("read the nodes and their pods", &error);
    let (nodes, pods) = (nodes.map_err(failed)?, pods.map_err(failed)?);

    let (patch, latest, unasked) = match newest(connection, goal, &nodes, &server, &procedure).await {
        Ok((patch, latest)) => (patch, Some(latest), None),
        Err(error) if signals::was_interrupted() => return Err(error),
        Err(error) => (None, None, Some(format!("{error:#}"))),
    };
    let hosts = if check_hosts { Some(Hosts::ask(connection, &goal.agent, &procedure).await?) } else { None };
    let mut standing = Standing {
        hosts,
        components: components(&server, &nodes, &pods),
        support: Support::of(&server, clock::now()),
        server_version: server,
        source: procedure.source,
        patch,
        latest,
        unasked,
        next: Vec::new(),
    };
    standing.next = standing.advice(&nodes, &upgrades.unwrap_or_default());
    match global.output {
        Some(format) => show::data(format, &standing)?,
        None => show::standing(&connection.cluster, &standing),
    }
    Ok(ExitCode::SUCCESS)
}

/// The newest patch of the running minor version, and the newest release.
async fn newest(
    connection: &Connection,
    goal: &Goal,
    nodes: &Table<Node>,
    server: &Version,
    procedure: &Procedure,
) -> Result<(Option<Version>, Version)> {
    let delivery = goal.agent.delivery_beside_operator(connection).await?.context(agent::MISSING)?;
    let ask =
        async |channels: &[Channel]| resolve::ask(connection, &delivery, nodes, channels, procedure).await;
    let mut found = match ask(&[Channel::of(server), Channel::Latest]).await? {
        Ok(found) => found,
        // An old minor version may have left the source.
        Err(_) => ask(&[Channel::Latest]).await?.map_err(|error| anyhow!("{error}"))?,
    };
    let latest = found.pop().context("the node named no release")?;
    Ok((found.pop(), latest))
}

impl Standing {
    fn advice(&self, nodes: &Table<Node>, upgrades: &[ClusterUpgrade]) -> Vec<Advice> {
        let advice = |command: String, purpose: String| Advice { command, purpose };
        if let Some(open) = upgrades.iter().find(|it| it.has_begun() && it.phase().health() != Health::Ready)
        {
            let (name, phase) = (open.name_any(), open.phase());
            return vec![advice("refit status".into(), format!("ClusterUpgrade {name} is {phase:?}"))];
        }
        let server = &self.server_version;
        let source = if self.source == Source::default() {
            String::new()
        } else {
            format!(" --source {}", self.source)
        };
        let to = |command: &str, word: &str| format!("refit {command} --to {word}{source}");
        let is_newer = |release: &&Version| server.is_older_than(release);
        let mut next = Vec::new();
        if let Some(latest) = self.latest.as_ref().filter(is_newer) {
            next.push(advice(
                to("plan", "latest"),
                format!("shows the way to {latest}, and what would block it"),
            ));
            next.push(advice(to("upgrade", "latest"), "shows it again, asks, and goes there".into()));
        } else if self.latest.is_none() {
            next.push(advice(to("plan", "VERSION"), "shows the way there, and what would block it".into()));
        }
        if let Some(patch) =
            self.patch.as_ref().filter(is_newer).filter(|&it| Some(it) != self.latest.as_ref())
        {
            next.push(advice(to("upgrade", "patch"), format!("goes only to {patch}")));
        }
        let lags = |node: &Node| node.version.iter().chain(node.level()).any(|it| it.is_older_than(server));
        if nodes.iter().any(|node| node.unfit.is_none() && lags(node)) {
            next.push(advice(
                to("upgrade", &server.to_string()),
                "brings every node to the API server's version".into(),
            ));
        }
        next.extend(self.hosts.as_ref().and_then(Hosts::advice));
        next
    }
}

impl Support {
    fn of(version: &Version, now: Timestamp) -> Self {
        let (minor, today) = (Channel::of(version).to_string(), now.to_zoned(TimeZone::UTC).date());
        let end = releases::end_of_life(version).and_then(|(year, month)| {
            jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, 28).ok()
        });
        let supported = end.is_some_and(|end| today <= end);
        let is_known = (version.major(), version.minor()) <= releases::NEWEST_KNOWN;
        let message = match end.map(|end| end.strftime("%B %Y")) {
            Some(month) if !is_known => {
                format!("{minor} is newer than this Refit knows; its end of life is expected in {month}")
            }
            Some(month) if supported => format!("{minor} gets security fixes until the end of {month}"),
            Some(month) => format!("{minor} reached its end of life in {month}, and gets no security fixes"),
            None => format!("{minor} reached its end of life years ago, and gets no security fixes"),
        };
        Self { minor, supported, end_of_life: end.map(|end| end.strftime("%Y-%m").to_string()), message }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SystemPod {
    spec: SystemPodSpec,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SystemPodSpec {
    node_name: Option<String>,
    containers: Vec<Container>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

impl View for SystemPod {}

fn components(server: &Version, nodes: &Table<Node>, pods: &Table<SystemPod>) -> Vec<Component> {
    let mut all = Vec::new();
    let mut add = |name: &'static str, found: &mut dyn Iterator<Item = (String, &str)>| {
        let mut by_version = BTreeMap::<String, Vec<String>>::new();
        found.for_each(|(version, node)| by_version.entry(version).or_default().push(node.into()));
        all.extend(by_version.into_iter().map(|(version, mut nodes)| {
            nodes.sort();
            nodes.dedup();
            Component { name, version, nodes }
        }));
    };
    for name in COMPONENTS {
        let mut found = pods.iter().filter_map(|pod| {
            let image = &pod.spec.containers.iter().find(|it| it.name == name)?.image;
            let tag =
                image.split('@').next()?.rsplit('/').next()?.split_once(':').map_or("unknown", |it| it.1);
            Some((tag.to_owned(), pod.spec.node_name.as_deref()?))
        });
        add(name, &mut found);
    }
    let kubelet = |node: &Node| node.version.as_ref().map_or("unknown".into(), ToString::to_string);
    add("kubelet", &mut nodes.iter().map(|node| (kubelet(node), node.name())));
    let with_runtime = nodes.iter().filter(|node| !node.runtime.is_empty());
    add("container runtime", &mut with_runtime.map(|node| (node.runtime.replace("://", " "), node.name())));
    // A control plane that no Node runs.
    if all.iter().all(|it| it.name != COMPONENTS[0]) {
        all.insert(0, Component { name: COMPONENTS[0], version: server.to_string(), nodes: Vec::new() });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn support_ends_with_its_month() {
        let of = |version: &str, now: &str| {
            let support = Support::of(&version.parse().unwrap(), format!("{now}T12:00:00Z").parse().unwrap());
            (support.supported, support.message)
        };
        assert_eq!(
            of("1.35.2", "2027-02-28"),
            (true, "v1.35 gets security fixes until the end of February 2027".into())
        );
        assert_eq!(
            of("1.35.2", "2027-03-01"),
            (false, "v1.35 reached its end of life in February 2027, and gets no security fixes".into())
        );
        assert!(
            !of("1.20.0", "2027-01-01").0
                && of("1.40.0", "2027-01-01").1.contains("expected in October 2028")
        );
    }
}
