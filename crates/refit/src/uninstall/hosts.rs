//! Runs the agent's last step on every host that it may have visited.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use refit_api::NodeRole;
use refit_cluster_api::{connect_once, kinds};
use refit_protocol::{Outcome, Report};
use refit_runtime::{Key, NameOnly, Scope, describe};
use refit_upgrade::delivery::{Answer, Delivery, Host, Runner, clean};
use refit_upgrade::observe::unfit::{Description, Unfit};
use refit_upgrade::words::count;

use super::own::{has_refit, remove_agent_parts};
use super::ownership::{holds_users_objects, refit_wrote};
use super::survey::Survey;
use super::{Flags, say};
use crate::connection::{Connection, delete};
use crate::show;

const AT_ONCE: usize = 25;
/// Time to pull the image. The step itself takes a moment.
const HOST_TIMEOUT: Duration = Duration::from_mins(3);
const AGENT_LABEL: (&str, &str) = ("app.kubernetes.io/name", "refit-agent");

/// The clusters that have the agents' namespace. The agent has never run in any other.
#[derive(Default)]
pub struct Sites {
    reached: Vec<Site>,
    /// Each with the cause.
    unreachable: Vec<String>,
}

struct Site {
    /// `None` for Refit's own.
    cluster: Option<Key>,
    client: Client,
    namespace: Namespace,
    hosts: Vec<Host>,
}

impl Sites {
    /// Refit's own cluster counts on request, or if it is also one of the workload clusters.
    pub async fn find(connection: &Connection, mut own_cluster_too: bool) -> Result<Self> {
        let Connection { client, namespace, .. } = connection;
        let own = Site::open(None, client.clone(), namespace).await;
        let own = own.map_err(|error| connection.failure("read the nodes", &error))?;
        if own.is_none() && own_cluster_too {
            show::warning(&format!(
                "there is no namespace {namespace}, so this cluster's hosts are not cleaned; if Refit has \
                 upgraded them, create it again or name it with -n"
            ));
        }
        let clusters = kinds::CLUSTER.index::<NameOnly>(client, Scope::default()).list_if_served().await;
        let clusters = clusters.map_err(|error| connection.failure("list clusters", &error))?;
        let opening =
            clusters.iter().map(|it| async { (&it.id.key, Site::workload(connection, &it.id.key).await) });

        let mut sites = Self::default();
        for (cluster, opened) in futures::stream::iter(opening).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match opened {
                Ok(Some((site, _))) if own.as_ref().is_some_and(|own| own.is(&site)) => {
                    own_cluster_too = true
                }
                Ok(Some((_, true))) => show::warning(&format!(
                    "the Cluster {cluster} has a Refit of its own; uninstalling that one cleans its hosts"
                )),
                Ok(Some((site, false))) => sites.reached.push(site),
                Ok(None) => {}
                Err(cause) => sites.unreachable.push(format!("the Cluster {cluster}: {cause}")),
            }
        }
        sites.reached.extend(own.filter(|own| own_cluster_too && !own.hosts.is_empty()));
        Ok(sites)
    }

    pub fn has_workload_clusters(&self) -> bool {
        self.reached.iter().any(|site| site.cluster.is_some())
    }

    pub fn hosts(&self) -> usize {
        self.reached.iter().map(|site| site.hosts.len()).sum()
    }
}

impl Site {
    /// With whether the cluster has Refit's CRDs.
    async fn workload(connection: &Connection, cluster: &Key) -> Result<Option<(Self, bool)>, String> {
        let client = connect_once(&connection.client, cluster).await?;
        let site = Self::open(Some(cluster.clone()), client.clone(), &connection.namespace);
        let (site, has_refit) = tokio::try_join!(site, has_refit(&client)).map_err(|e| describe(&e))?;
        Ok(site.map(|site| (site, has_refit)))
    }

    async fn open(cluster: Option<Key>, client: Client, namespace: &str) -> kube::Result<Option<Self>> {
        let namespace = Api::<Namespace>::all(client.clone()).get_opt(namespace).await?;
        let Some(namespace) = namespace.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await?;
        Ok(Some(Self { cluster, client, namespace, hosts: nodes.iter().filter_map(host_of).collect() }))
    }

    fn is(&self, other: &Self) -> bool {
        self.namespace.uid() == other.namespace.uid()
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace.name_any())
    }

    /// Says how many hosts failed.
    async fn clean(&self, delivery: &Delivery, flags: &Flags) -> kube::Result<usize> {
        let place =
            self.cluster.as_ref().map(|cluster| format!(" of the Cluster {cluster}")).unwrap_or_default();
        let runner = Runner::new(&self.client, &self.namespace.name_any(), delivery.clone());
        let task =
            |host| clean::task(runner.id(), host, &flags.image_pull_secret, flags.delete_etcd_snapshots);
        let answers = runner.run(self.hosts.iter().map(task), HOST_TIMEOUT, std::future::pending()).await;
        let answers = answers.unwrap_or_else(|error| {
            self.hosts.iter().map(|host| (host.name.clone(), Answer::Missing(error.to_string()))).collect()
        });
        let mut failed = 0;
        for (host, answer) in answers {
            match answer {
                Answer::Reported(report) if report.outcome == Outcome::Done => {
                    report.findings.iter().for_each(|it| say(&format!("{host}{place}: {}", it.message)))
                }
                Answer::Reported(Report { message: cause, .. }) | Answer::Missing(cause) => {
                    show::warning(&format!("cannot clean {host}{place}: {cause}"));
                    failed += 1;
                }
            }
        }
        say(&format!("Cleaned {}{place}", count(self.hosts.len() - failed, "host")));

        let agents = ListParams::default().labels(&format!("{}={}", AGENT_LABEL.0, AGENT_LABEL.1));
        self.pods().delete_collection(&DeleteParams::default(), &agents).await?;
        remove_agent_parts(&self.client, &self.namespace.name_any()).await?;
        let made_by_refit = refit_wrote(&self.namespace.metadata, &["f:metadata", "f:labels", "."]);
        if failed == 0 && self.cluster.is_some() && made_by_refit {
            let name = self.namespace.name_any();
            let others = format!("{}!={}", AGENT_LABEL.0, AGENT_LABEL.1);
            if holds_users_objects(&self.client, &name, &others).await? {
                say(&format!("Kept the namespace {name}{place}, which holds your pods, CronJobs or Secrets"));
            } else {
                delete(&Api::<Namespace>::all(self.client.clone()), &name).await?;
                say(&format!("Deleted the namespace {name}{place}"));
            }
        }
        Ok(failed)
    }
}

/// `None` for a node that Refit would not have upgraded.
fn host_of(node: &Node) -> Option<Host> {
    let info = node.status.as_ref()?.node_info.as_ref()?;
    let unfit = Unfit::of(Description {
        labels: node.labels(),
        operating_system: &info.operating_system,
        os_image: &info.os_image,
        kubelet_version: &info.kubelet_version,
    });
    let version = info.kubelet_version.parse().ok().filter(|_| unfit.is_none())?;
    // Cleaning is the same for every role.
    Some(Host { name: node.name_any(), role: NodeRole::Worker, version })
}

/// One host or cluster that fails keeps no other from being cleaned.
pub async fn clean(survey: &Survey, flags: &Flags) -> Result<()> {
    let Survey { sites, delivery, .. } = survey;
    let mut whole = sites.unreachable.is_empty();
    sites.unreachable.iter().for_each(|cause| show::warning(&format!("cannot clean {cause}")));
    // Without an agent, the survey has made sure that these have no hosts.
    let delivery = delivery.clone().unwrap_or(Delivery::Image(String::new()));
    for site in &sites.reached {
        match site.clean(&delivery, flags).await {
            Ok(failed) => whole &= failed == 0,
            Err(error) => {
                show::warning(&format!("cannot remove the agent's pods: {}", describe(&error)));
                whole = false;
            }
        }
    }
    ensure!(
        whole,
        "some hosts may keep Refit's files, if it ever upgraded them; run this again, or go on without them with --skip-hosts"
    );
    Ok(())
}
