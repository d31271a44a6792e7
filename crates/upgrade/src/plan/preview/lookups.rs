//! The parts of a plan that no index holds.

use std::collections::BTreeMap;

use refit_api::ClusterUpgradeSpec;
use refit_protocol::removed_apis::REMOVED_APIS_CHECK;
use refit_runtime::describe;

use super::{Preview, StageKind, general};
use crate::observe::{Cluster, kubeadm_config, removed_apis};
use crate::plan::addons;
use crate::plan::downloads::{self, ControlPlane, Downloads, Host};

impl Preview {
    /// Adds what only a request can tell. One that fails becomes a warning.
    pub async fn look_up(&mut self, spec: &ClusterUpgradeSpec, agent_image: Option<&str>, cluster: &Cluster) {
        let procedure = &spec.procedure;
        if self.nodes.is_empty() {
            return;
        }
        for hook in procedure.hooks.iter() {
            let found = self
                .known(&format!("the hook's CronJob {}", hook.cron_job), cluster.hook_template(hook).await);
            self.blockers.extend(found.and_then(Result::err).map(|missing| general(&missing)));
        }
        if !self.nodes.iter().any(|node| node.control_plane && !node.only_maintained) {
            return self.list_downloads(spec, agent_image);
        }
        let client = cluster.nodes.client();
        self.facts.configuration =
            self.known("kubeadm's configuration", kubeadm_config::fetch(client).await).unwrap_or_default();
        self.name_etcd_pin(procedure);
        self.total_stages(spec);
        self.list_downloads(spec, agent_image);
        let add_ons = addons::read(client, &self.facts.configuration, &procedure.kubeadm.skip_phases).await;
        self.add_ons = self.known("who owns kube-proxy and CoreDNS", add_ons).unwrap_or_default();

        let Some(version) = self.version.clone() else { return };
        if self.server_version.minors_behind(&version) > 0 && !procedure.ignores(REMOVED_APIS_CHECK) {
            let requested = self.known("which removed APIs are in use", removed_apis::read(client).await);
            self.removed_apis = requested.unwrap_or_default();
            self.removed_apis.retain(|api| api.is_gone_in(&version));
            self.blockers.extend(self.removed_apis.iter().map(general));
        }
    }

    /// Adds what the control planes' hosts have said: the images of each release, and why one takes the slow way.
    pub fn learn_from_hosts(
        &mut self,
        spec: &ClusterUpgradeSpec,
        agent_image: Option<&str>,
        images: BTreeMap<String, Vec<String>>,
        slow_way: Option<&str>,
    ) {
        self.facts.images = images;
        if let Some(reason) = slow_way {
            self.take_slow_way(reason);
        }
        self.total_stages(spec);
        self.list_downloads(spec, agent_image);
    }

    fn list_downloads(&mut self, spec: &ClusterUpgradeSpec, agent_image: Option<&str>) {
        let mut all = Downloads::default();
        let target = self.version.as_ref().unwrap_or(&self.server_version);
        for release in self.facts.releases.iter().chain([target]) {
            let Some(procedure) = spec.procedure.for_release(target, release) else { continue };
            let hosts = self
                .hosts()
                .map(|(node, start)| Host { architecture: &node.architecture, version: &start.kubelet });
            let is_hop =
                self.stages.iter().any(|it| it.kind == StageKind::ControlPlanes && it.version == *release);
            let control_plane = match self.facts.images.get(&release.to_string()) {
                _ if !is_hop => ControlPlane::Untouched,
                Some(images) => ControlPlane::Checked(images),
                None => ControlPlane::Configured(&self.facts.configuration),
            };
            all.join(downloads::list(&procedure, release, hosts, agent_image, control_plane));
        }
        for floor in self.stages.iter().filter_map(|stage| stage.etcd_floor.as_ref()) {
            if self.facts.etcd.as_ref().is_some_and(|running| running.is_older_than(floor)) {
                all.add_etcd(floor, &self.facts.configuration);
            }
        }
        if self.version.is_none() {
            all.keep_only_runtime();
        }
        all.add_channels(&spec.procedure, &self.unresolved);
        self.downloads = all;
    }

    fn known<T>(&mut self, what: &str, answer: Result<T, kube::Error>) -> Option<T> {
        answer
            .map_err(|error| {
                self.warnings.push(general(&format!("cannot read {what}: {}", describe(&error))))
            })
            .ok()
    }
}
