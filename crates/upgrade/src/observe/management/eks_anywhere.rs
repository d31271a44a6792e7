//! What EKS Anywhere's trigger observes.

use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use refit_cluster_api::{MachineDeployment, MachineHealthCheck, MachineSet, kinds};
use refit_runtime::{Index, Key, Metrics, Scope, Table, Unknown, View};
use tokio::sync::watch;

use super::Group;
use super::eks_names::{self as names, Role};
use super::eks_views::{Bootstrap, GroupUpgrade, Images, KubeadmControlPlane, NodeUpgrade};
use crate::observe::Kind;
use crate::observe::switch;

pub struct EksAnywhere {
    pub deployments: Index<MachineDeployment>,
    pub sets: Index<MachineSet>,
    pub health_checks: Index<MachineHealthCheck>,
    pub control_planes: Index<KubeadmControlPlane>,
    pub configs: Index<Bootstrap>,
    pub templates: Index<Bootstrap>,
    pub images: Index<Images>,
    pub worker_upgrades: Index<GroupUpgrade>,
    pub control_plane_upgrades: Index<GroupUpgrade>,
    pub node_upgrades: Index<NodeUpgrade>,
    wants_configs: watch::Sender<bool>,
}

/// A kind that the cluster does not serve has an empty table.
#[derive(Clone)]
pub struct EksAnywhereState {
    pub deployments: Arc<Table<MachineDeployment>>,
    pub sets: Arc<Table<MachineSet>>,
    pub health_checks: Arc<Table<MachineHealthCheck>>,
    pub control_planes: Arc<Table<KubeadmControlPlane>>,
    /// Watched only while a control plane is upgraded, since every Machine has one.
    pub configs: Result<Arc<Table<Bootstrap>>, Unknown>,
    pub templates: Arc<Table<Bootstrap>>,
    pub images: Arc<Table<Images>>,
    pub worker_upgrades: Arc<Table<GroupUpgrade>>,
    pub control_plane_upgrades: Arc<Table<GroupUpgrade>>,
    pub node_upgrades: Arc<Table<NodeUpgrade>>,
    /// Whether EKS Anywhere's three kinds are served.
    pub installed: bool,
}

impl EksAnywhere {
    pub fn new(client: &Client) -> Self {
        fn own<T: View>(client: &Client, kind: Kind, plural: &str) -> Index<T> {
            let kind = format!("{kind:?}");
            Index::discovering(client, names::GROUP, &kind, plural, &[names::VERSION], Scope::default())
        }
        let parents = |role: Role| own(client, role.parent_kind(), role.plural());
        let named = Scope { fields: Some(format!("metadata.name={}", names::IMAGES)), ..Scope::default() };
        let eks = Self {
            deployments: kinds::MACHINE_DEPLOYMENT.index(client, Scope::default()),
            sets: kinds::MACHINE_SET.index(client, Scope::default()),
            health_checks: kinds::MACHINE_HEALTH_CHECK.index(client, Scope::default()),
            control_planes: kinds::KUBEADM_CONTROL_PLANE.index(client, Scope::default()),
            configs: kinds::KUBEADM_CONFIG.index(client, Scope::default()),
            templates: kinds::KUBEADM_CONFIG_TEMPLATE.index(client, Scope::default()),
            images: Index::of::<ConfigMap>(client, named),
            worker_upgrades: parents(Role::Workers),
            control_plane_upgrades: parents(Role::ControlPlane),
            node_upgrades: own(client, Kind::NodeUpgrade, "nodeupgrades"),
            wants_configs: watch::Sender::new(false),
        };
        eks.watch_configs_on_demand();
        eks
    }

    fn watch_configs_on_demand(&self) {
        let (planes, upgrades) = (self.control_planes.clone(), self.control_plane_upgrades.clone());
        let wanted = self.wants_configs.clone();
        let reconsider = move || {
            let asks = |plane: &KubeadmControlPlane| {
                plane.meta.annotation(Role::ControlPlane.annotation()).is_some()
            };
            let needed = planes.snapshot().is_ok_and(|planes| planes.iter().any(|plane| asks(plane)))
                || upgrades.snapshot().is_ok_and(|upgrades| upgrades.iter().next().is_some());
            switch(&wanted, needed);
        };
        let on_plane = reconsider.clone();
        self.control_planes.on_change(move |_| on_plane());
        self.control_plane_upgrades.on_change(move |_| reconsider());
    }

    pub fn state(&self) -> Result<EksAnywhereState, Unknown> {
        fn if_served<T: View>(index: &Index<T>) -> Result<Arc<Table<T>>, Unknown> {
            index
                .snapshot()
                .or_else(|why| if matches!(why, Unknown::Absent(_)) { Ok(Arc::default()) } else { Err(why) })
        }
        Ok(EksAnywhereState {
            deployments: self.deployments.snapshot()?,
            sets: self.sets.snapshot()?,
            health_checks: if_served(&self.health_checks)?,
            control_planes: if_served(&self.control_planes)?,
            configs: if_served(&self.configs),
            templates: if_served(&self.templates)?,
            images: self.images.snapshot()?,
            worker_upgrades: if_served(&self.worker_upgrades)?,
            control_plane_upgrades: if_served(&self.control_plane_upgrades)?,
            node_upgrades: if_served(&self.node_upgrades)?,
            installed: self.worker_upgrades.snapshot().is_ok()
                && self.control_plane_upgrades.snapshot().is_ok()
                && self.node_upgrades.snapshot().is_ok(),
        })
    }

    /// Tells of each change: the object's key, with its kind if that has a planner; or `None` for anything.
    pub fn on_change(&self, listener: impl Fn(Option<(Option<Kind>, &Key)>) + Clone + Send + Sync + 'static) {
        macro_rules! listen {
            ($($index:ident: $kind:expr),*) => {$(
                let tell = listener.clone();
                self.$index.on_change(move |change| tell(change.object().map(|it| ($kind, &it.id.key))));
            )*};
        }
        listen!(
            deployments: Some(Kind::MachineDeployment),
            control_planes: Some(Kind::KubeadmControlPlane),
            worker_upgrades: Some(Kind::MachineDeploymentUpgrade),
            control_plane_upgrades: Some(Kind::ControlPlaneUpgrade),
            node_upgrades: Some(Kind::NodeUpgrade),
            sets: None,
            health_checks: None,
            configs: None,
            templates: None,
            images: None
        );
    }

    pub async fn watch(&self, metrics: &Metrics) -> Infallible {
        let watches = [
            self.deployments.clone().watch(metrics.clone()).boxed(),
            self.sets.clone().watch(metrics.clone()).boxed(),
            self.health_checks.clone().watch(metrics.clone()).boxed(),
            self.control_planes.clone().watch(metrics.clone()).boxed(),
            self.configs.clone().watch_while(self.wants_configs.subscribe(), metrics.clone()).boxed(),
            self.templates.clone().watch(metrics.clone()).boxed(),
            self.images.clone().watch(metrics.clone()).boxed(),
            self.worker_upgrades.clone().watch(metrics.clone()).boxed(),
            self.control_plane_upgrades.clone().watch(metrics.clone()).boxed(),
            self.node_upgrades.clone().watch(metrics.clone()).boxed(),
        ];
        select_all(watches).await.0
    }
}

impl EksAnywhereState {
    pub fn parents(&self, role: Role) -> &Table<GroupUpgrade> {
        match role {
            Role::Workers => &self.worker_upgrades,
            Role::ControlPlane => &self.control_plane_upgrades,
        }
    }

    pub fn group(&self, role: Role, key: &Key) -> Option<Group<'_>> {
        match role {
            Role::Workers => self.deployments.get(key).map(Group::workers),
            Role::ControlPlane => self.control_planes.get(key).map(Group::control_plane),
        }
    }

    pub fn is_unreadable(&self, role: Role, key: &Key) -> bool {
        match role {
            Role::Workers => self.deployments.unreadable().contains_key(key),
            Role::ControlPlane => self.control_planes.unreadable().contains_key(key),
        }
    }

    pub fn groups<'a>(&'a self, role: Role, namespace: Option<&'a str>) -> impl Iterator<Item = Group<'a>> {
        let workers = self.deployments.within(namespace).map(Group::workers);
        workers
            .chain(self.control_planes.within(namespace).map(Group::control_plane))
            .filter(move |it| it.role == role)
    }
}
