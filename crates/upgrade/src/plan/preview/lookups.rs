//! The parts of a plan that no index holds.

use refit_api::Procedure;
use refit_protocol::removed_apis::REMOVED_APIS_CHECK;
use refit_runtime::describe;

use super::{Preview, general};
use crate::observe::{Cluster, removed_apis};
use crate::plan::addons;
use crate::plan::downloads::{self, ControlPlane, Host};

impl Preview {
    /// Adds what only a request can tell. One that fails becomes a warning.
    pub async fn look_up(&mut self, procedure: &Procedure, agent_image: Option<&str>, cluster: &Cluster) {
        if self.nodes.is_empty() {
            return;
        }
        for hook in procedure.hooks.iter() {
            let found = self
                .known(&format!("the hook's CronJob {}", hook.cron_job), cluster.hook_template(hook).await);
            self.blockers.extend(found.and_then(Result::err).map(|missing| general(&missing)));
        }
        if !self.nodes.iter().any(|node| node.control_plane) {
            return self.list_downloads(procedure, agent_image, ControlPlane::Untouched);
        }
        let client = cluster.nodes.client();
        let configuration =
            self.known("kubeadm's configuration", addons::configuration(client).await).unwrap_or_default();
        self.list_downloads(procedure, agent_image, ControlPlane::Configured(&configuration));
        let add_ons = addons::read(client, &configuration, &procedure.kubeadm.skip_phases).await;
        self.add_ons = self.known("who owns kube-proxy and CoreDNS", add_ons).unwrap_or_default();

        if self.server_version.minors_behind(&self.version) > 0 && !procedure.ignores(REMOVED_APIS_CHECK) {
            let requested = self.known("which removed APIs are in use", removed_apis::read(client).await);
            self.removed_apis = requested.unwrap_or_default();
            self.removed_apis.retain(|api| api.is_gone_in(&self.version));
            self.blockers.extend(self.removed_apis.iter().map(general));
        }
    }

    pub fn list_downloads(
        &mut self,
        procedure: &Procedure,
        agent_image: Option<&str>,
        control_plane: ControlPlane<'_>,
    ) {
        let hosts =
            self.nodes.iter().map(|node| Host { architecture: &node.architecture, version: &node.from });
        self.downloads = downloads::list(procedure, &self.version, hosts, agent_image, control_plane);
    }

    fn known<T>(&mut self, what: &str, answer: Result<T, kube::Error>) -> Option<T> {
        answer
            .map_err(|error| {
                self.warnings.push(general(&format!("cannot read {what}: {}", describe(&error))))
            })
            .ok()
    }
}
