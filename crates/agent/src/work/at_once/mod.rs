//! Replaces a control plane's static pods, and its kubelet when that is due, in one restart.
//!
//! The way back has the same phases, with the old manifests. Between `stop` and `start` the manifests are
//! out of the kubelet's folder, so that not even a boot starts a component before its turn.

mod credentials;
mod etcd_data;
mod leases;
mod prepare;
mod startup;
mod waiting_room;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use refit_protocol::{Request, Version};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use credentials::{await_served, put_back as put_back_credentials, renew};
pub use prepare::prepare;
use startup::Startup;
pub use waiting_room::WaitingRoom;

use super::settling::Seen;
use crate::failure::Failure;
use crate::host::etcd_copies::KUBEADMS_BACKUPS;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, items};
use crate::host::manifests::{self, API_SERVER, CONTROLLERS, ETCD};
use crate::host::static_pod::StaticPod;
use crate::host::{files, systemd};
use crate::state::State;
use crate::{kubelet, log};

/// The kubelet's own default. etcd needs a second of it, to hand over its leadership.
const GRACE: Duration = Duration::from_secs(30);

/// An API server waits for its watches, which never end. This is for its other requests.
const GRACE_BEHIND_A_BALANCER: Duration = Duration::from_secs(5);
/// No other server takes new requests meanwhile.
const GRACE_ALONE: Duration = Duration::from_millis(500);

/// What is known before the restart and cannot be asked during it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    /// As in the names of kubeadm's own backups.
    date: String,
    has_other_api_servers: bool,
    /// The components that go on running.
    kept: Vec<String>,
    /// Where the only member keeps its data, if it gets another image. Of several, the others hold the data.
    etcd_data: Option<PathBuf>,
}

impl Replacement {
    /// Where kubeadm itself would keep them.
    pub fn old_manifests(&self) -> PathBuf {
        Path::new(KUBEADMS_BACKUPS).join(format!("kubeadm-backup-manifests-{}", self.date))
    }

    fn etcd_copy(&self) -> PathBuf {
        Path::new(KUBEADMS_BACKUPS).join(format!("kubeadm-backup-etcd-{}", self.date))
    }

    pub fn restarts(&self, component: &str) -> bool {
        self.kept.iter().all(|kept| kept != component)
    }

    fn controllers(&self) -> Vec<&'static str> {
        CONTROLLERS.into_iter().filter(|component| self.restarts(component)).collect()
    }

    fn components(&self) -> impl Iterator<Item = &'static str> {
        CONTROLLERS.into_iter().chain([API_SERVER, ETCD]).filter(|component| self.restarts(component))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forwards,
    Back { new_etcd_came_up: bool },
}

pub struct Restart<'a> {
    pub state: &'a State,
    pub request: &'a Request,
    pub replacement: &'a Replacement,
    pub direction: Direction,
}

impl Restart<'_> {
    pub fn stop(&self, room: &mut WaitingRoom) -> Result<()> {
        log("stopping the kubelet and the control plane");
        systemd::stop(kubelet::UNIT)?;
        self.replacement.components().try_for_each(|component| files::remove(&manifests::path(component)))?;

        let controllers = self.replacement.controllers();
        self.end(&controllers)?;
        let (api_server, is_shared) = (self.pod(API_SERVER), self.replacement.has_other_api_servers);
        if api_server.runs() {
            leases::release(&Kubectl::staged(self.state, ADMIN_KUBECONFIG), &controllers, is_shared);
        }
        if !self.replacement.restarts(API_SERVER) {
            return Ok(());
        }
        let old = read(&self.replacement.old_manifests(), API_SERVER)?;
        let grace = if is_shared { GRACE_BEHIND_A_BALANCER } else { GRACE_ALONE };
        let deadline = Instant::now() + shutdown_delay(&old) + grace;
        api_server.terminate();
        if !is_shared {
            room.open(manifests::advertised_endpoint(&old)?, deadline);
        }
        api_server.await_end(deadline)?;
        room.expect_clients();

        if self.replacement.restarts(ETCD) {
            self.end(&[ETCD])?;
        }
        match &self.replacement.etcd_data {
            Some(data) if self.direction == Direction::Forwards => {
                etcd_data::copy(data, &self.replacement.etcd_copy())
            }
            _ => Ok(()),
        }
    }

    /// Starts the kubelet too. May have something to tell.
    pub fn start_etcd(&self, room: &mut WaitingRoom) -> Result<Option<String>, Failure> {
        room.close_door();
        let Err(failure) = self.start_kubelet_and_etcd() else { return Ok(self.kept_etcd()?) };
        // No API server has run since the copy, so it lacks no acknowledged write.
        let copy_is_current = self.direction == Direction::Back { new_etcd_came_up: false };
        let copy = self.replacement.etcd_copy();
        let Some(data) = self.replacement.etcd_data.as_ref().filter(|_| copy_is_current && copy.exists())
        else {
            return Err(failure);
        };
        log(format_args!("{}; putting its data back", failure.cause));
        let restored = systemd::stop(kubelet::UNIT)
            .and_then(|()| self.end(&[ETCD]))
            .and_then(|()| etcd_data::put_back(data, &copy));
        let started = self.start_kubelet_and_etcd();
        let unusable = restored?;
        started?;
        Ok(Some(format!("etcd got its data back, and what the new one left is in {}", unusable.display())))
    }

    /// The controllers come last, since one that finds no API server exits and is backed off.
    pub fn start(&self, room: &mut WaitingRoom) -> Result<(), Failure> {
        systemd::start(kubelet::UNIT)?;
        let start = || self.place(API_SERVER)?.wait();
        let api_server = if self.replacement.restarts(API_SERVER) { start() } else { Ok(()) };
        room.dismiss();
        if self.direction == Direction::Forwards {
            api_server.clone()?;
        }
        let controllers: Vec<_> =
            self.replacement.controllers().into_iter().map(|name| self.place(name)).collect::<Result<_>>()?;
        api_server?;
        controllers.into_iter().try_for_each(Startup::wait)
    }

    /// Looks at the components by their own probes, which the kubelet puts off for 10 to 20 seconds.
    pub fn observer(&self) -> Result<impl FnMut() -> Result<Seen, Failure>> {
        let components = self.replacement.components().map(|component| self.watch(component));
        let mut startups: Vec<_> = components.collect::<Result<_>>()?;
        let kubectl = Kubectl::staged(self.state, ADMIN_KUBECONFIG);
        Ok(move || {
            for startup in &mut startups {
                if let Some(problem) = startup.look()? {
                    let is_api_server = startup.pod.component == API_SERVER;
                    return Ok(if is_api_server { Seen::Outage(problem) } else { Seen::Unready(problem) });
                }
            }
            // kubeadm and the operator go by these.
            let mirrors = match kubelet::api::mirror_pods(&kubectl, &self.request.node) {
                Ok(mirrors) => mirrors,
                Err(error) => return Ok(Seen::Outage(format!("{error:#}"))),
            };
            let stale =
                startups.iter().find(|startup| !items(&mirrors).iter().any(|pod| startup.is_shown_by(pod)));
            Ok(stale.map_or(Seen::Ready, |startup| {
                Seen::Unready(format!(
                    "the kubelet has not renewed the mirror pod of {}",
                    startup.pod.component
                ))
            }))
        })
    }

    /// The release of the kubelet that runs after this restart.
    pub fn kubelet(&self) -> &Version {
        if self.direction == Direction::Forwards { self.request.next_kubelet() } else { &self.request.from }
    }

    fn start_kubelet_and_etcd(&self) -> Result<(), Failure> {
        let etcd = self.replacement.restarts(ETCD).then(|| self.place(ETCD)).transpose();
        log(format_args!("starting the kubelet as {}", self.kubelet()));
        systemd::restart(kubelet::UNIT)?;
        etcd?.map_or(Ok(()), Startup::wait)
    }

    fn end(&self, components: &[&'static str]) -> Result<()> {
        let deadline = Instant::now() + GRACE;
        for component in components {
            self.pod(component).terminate();
        }
        components.iter().try_for_each(|component| self.pod(component).await_end(deadline))
    }

    fn place(&self, component: &'static str) -> Result<Startup<'_>> {
        let startup = self.watch(component)?;
        log(format_args!("starting {}", startup.image));
        let source = manifests::path_in(&self.source(component)?, component);
        let content = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        manifests::place(&manifests::path(component), &content, files::mode(&source)?)?;
        Ok(startup)
    }

    fn watch(&self, component: &'static str) -> Result<Startup<'_>> {
        let patience = Duration::from_secs(self.request.kubelet_timeout_seconds);
        let manifest = read(&self.source(component)?, component)?;
        Startup::new(
            self.pod(component),
            &manifest,
            (self.direction == Direction::Forwards).then_some(patience),
        )
    }

    /// The folder with the manifest that the component gets.
    fn source(&self, component: &str) -> Result<PathBuf> {
        let is_new =
            self.direction == Direction::Forwards || (component == ETCD && self.kept_etcd()?.is_some());
        Ok(if is_new { self.state.next_manifests() } else { self.replacement.old_manifests() })
    }

    /// Says so if the way back leaves the new etcd. The old one cannot read what a new minor version has written.
    fn kept_etcd(&self) -> Result<Option<String>> {
        if !self.replacement.restarts(ETCD) || self.direction != (Direction::Back { new_etcd_came_up: true })
        {
            return Ok(None);
        }
        let version =
            |folder: PathBuf| anyhow::Ok(Version::of_image(manifests::image(&read(&folder, ETCD)?)));
        Ok(match (version(self.replacement.old_manifests())?, version(self.state.next_manifests())?) {
            (Some(old), Some(new)) if old.minors_behind(&new) == 0 => None,
            _ => Some("the new etcd works and stays, so that no write is lost".to_owned()),
        })
    }

    fn pod(&self, component: &'static str) -> StaticPod<'_> {
        StaticPod { component, node: &self.request.node }
    }
}

fn read(folder: &Path, component: &str) -> Result<Value> {
    let path = manifests::path_in(folder, component);
    files::read_yaml(&path)?.with_context(|| format!("{} is missing", path.display()))
}

/// How long an API server goes on serving once it is unready, for its load balancer to notice.
fn shutdown_delay(pod: &Value) -> Duration {
    let delay = manifests::flag_of(pod, "shutdown-delay-duration").and_then(|text| text.parse().ok());
    let granted = pod["spec"]["terminationGracePeriodSeconds"].as_u64().map_or(GRACE, Duration::from_secs);
    delay.map_or(Duration::ZERO, SignedDuration::unsigned_abs).min(granted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_api_server_gets_its_shutdown_delay_as_far_as_the_kubelet_would_grant_it() {
        let delay = |flag: &str, grace: Option<u64>| {
            let spec = json!({"containers": [{"command": [flag]}], "terminationGracePeriodSeconds": grace});
            shutdown_delay(&json!({"spec": spec})).as_secs()
        };
        assert_eq!(delay("--v=2", None), 0);
        assert_eq!(delay("--shutdown-delay-duration=10s", None), 10);
        assert_eq!(delay("--shutdown-delay-duration=1m10s", None), 30);
        assert_eq!(delay("--shutdown-delay-duration=1m10s", Some(135)), 70);
    }
}
