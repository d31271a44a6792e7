//! What each phase does on the host.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Request, Role, Scope, releases};

use super::at_once::{self, Restart, WaitingRoom};
use super::backup::{self, Backup, Checkpoints, Contents};
use super::census::Census;
use super::phase::{Phase, Remarks, Work};
use super::{etcd, kube_vip, own_api_server, swap, watch};
use crate::failure::Failure;
use crate::host::kubectl::Kubectl;
use crate::host::{files, systemd};
use crate::kubeadm::{self, Part};
use crate::kubelet::{self, Kubelet};
use crate::log;
use crate::runtime::Containerd;
use crate::stage::{self, Check};
use crate::staged::{Extras, PassingKubeadm};
use crate::state::State;

pub struct Job<'a> {
    pub state: &'a State,
    pub work: &'a Work,
    pub request: &'a Request,
    pub staged: &'a BTreeMap<Binary, String>,
    pub extras: &'a Extras,
    pub os_updates: Option<&'a crate::os_updates::Staged>,
}

impl Job<'_> {
    pub fn perform(&self, room: &mut WaitingRoom) -> Result<Remarks, Failure> {
        let Self { state, work, request, .. } = *self;
        let (deadline, mut remarks) = (work.kubelet_deadline(), Remarks::default());
        let stays = request.scope == Scope::VersionStays;
        if work.starts > 1 && work.needs_api_server() {
            watch::own_api_server(state);
        }
        match &work.phase {
            Phase::BackUp => self.back_up()?,
            Phase::Snapshot => remarks = self.snapshot()?,
            Phase::Prepare => remarks = at_once::prepare(state, request, &work.due)?,
            Phase::Census => Census::take(state).unwrap_or_else(|error| log(format_args!("{error:#}"))),
            Phase::Kubeadm if stays => remarks.warnings = self.kubeadm(Part::KubeletFiles)?,
            Phase::Kubeadm => remarks.warnings = self.kubeadm(Part::Whole)?,
            Phase::Renew => remarks.warnings = self.renew()?,
            Phase::Swap => {
                if work.replacement.is_none() {
                    remarks.warnings.extend(own_api_server::prefer(state, request)?);
                }
                swap::all(state, request, self.staged, self.extras)?;
            }
            Phase::Restart => {
                remarks.note = watch::restart_kubelet(state, request, request.next_kubelet(), deadline)?;
            }
            Phase::Stop => self.restart()?.stop(room)?,
            Phase::PutBack => self.restore(Checkpoints::PutBack)?,
            Phase::StartEtcd => remarks.note = self.restart()?.start_etcd(room)?,
            Phase::Start => self.restart()?.start(room)?,
            Phase::Settle => {
                remarks.note = watch::control_plane(&self.restart()?, deadline)?;
                if !work.goes_back() {
                    at_once::await_served(&work.due.certificates)?;
                }
            }
            Phase::Finish if stays => record_written(state, request),
            Phase::Finish => remarks.warnings = self.kubeadm(Part::Rest)?,
            Phase::StaticPods => watch::static_pods(state, request)?,
            Phase::Restore(failure) => {
                log(format_args!("{}; restoring {}", failure.cause, request.from));
                self.go_back(Checkpoints::PutBack)?;
            }
            Phase::UpdateOs => {
                self.os_updates.context("no OS updates are staged")?.install(state, request)?
            }
            Phase::RollBack => {
                log(format_args!("rolling back to {}", request.from));
                // A full disk must not prevent it.
                Backup::load(&state.backup()).map(Backup::unsettle).transpose().ok();
                let checkpoints = if request.drained { Checkpoints::Remove } else { Checkpoints::Leave };
                remarks.note = self.go_back(checkpoints)?;
            }
        }
        Ok(remarks)
    }

    fn restart(&self) -> Result<Restart<'_>> {
        let replacement =
            self.work.replacement.as_ref().context("the journal has lost what is being replaced")?;
        Ok(Restart {
            state: self.state,
            request: self.request,
            replacement,
            direction: self.work.direction(),
        })
    }

    fn back_up(&self) -> Result<()> {
        for (&binary, sha256) in self.staged {
            ensure!(
                files::has_sha256(&self.state.staged(binary), sha256),
                "the staged {binary} has changed since it was verified; retry to stage it again"
            );
        }
        self.extras
            .verify(self.state)
            .context("what was staged is no longer whole; retry to stage it again")?;
        let kubelet = Kubelet::inspect()?;
        let binaries = kubelet.binaries()?;
        let replaced = binaries.iter().filter(|(binary, _)| self.request.replaces(**binary));
        let mut kubernetes: Vec<_> = replaced.map(|(_, path)| path.clone()).collect();
        kubernetes.extend(kubelet::KUBEADM_FILES.map(Into::into));
        // Formats change only with the minor version, and without a drain the old content would be stale.
        let crosses_minor = self.request.replaces(Binary::Kubelet)
            && self.request.from.minors_behind(&self.request.target) > 0;
        let checkpoints: Vec<_> = backup::CHECKPOINTS
            .iter()
            .filter(|_| crosses_minor)
            .map(|name| kubelet.root().join(name))
            .collect();
        let others = self.extras.programs.iter().map(|program| program.destination.clone()).collect();
        let backup = Backup::ensure(
            &self.state.backup(),
            self.request,
            &Contents { kubernetes, checkpoints, others },
        )?;
        if let Some(packages) = &self.extras.packages {
            backup.keep_packages(&packages.old, &self.state.old_packages(), &kubelet.unit_files)?;
        }
        if !binaries.contains_key(&Binary::Kubectl) {
            let staged = files::open(&self.state.staged(Binary::Kubectl))?;
            files::install(staged, &self.state.spare_kubectl(), 0o700, None)?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Result<Remarks> {
        let Request { id, target, scope, .. } = self.request;
        let name = match scope {
            Scope::Etcd => format!("{target}-etcd"),
            // Each change of settings has its own.
            Scope::VersionStays => {
                format!(
                    "{target}-config-{}",
                    id.chars().filter(char::is_ascii_alphanumeric).take(8).collect::<String>()
                )
            }
            _ => target.to_string(),
        };
        match etcd::snapshot(&self.state.snapshots(), &name) {
            Ok(path) => {
                let path = path.display().to_string();
                let note = Some(format!("the etcd snapshot is {path}"));
                Ok(Remarks { note, snapshot: Some(path), ..Remarks::default() })
            }
            Err(error) if Check::EtcdSnapshot.is_ignored(&self.request.ignore_preflight_errors) => {
                let warning = format!("no etcd snapshot was taken: {}", Failure::from(error).cause);
                Ok(Remarks { warnings: vec![warning], ..Remarks::default() })
            }
            Err(error) => Err(error.context(
                "no etcd snapshot could be taken (take your own, then pass --ignore-preflight-errors EtcdSnapshot)",
            )),
        }
    }

    /// Returns its warnings.
    fn renew(&self) -> Result<Vec<String>, Failure> {
        let Self { state, request, .. } = *self;
        at_once::renew(state, request, &self.work.due.certificates)?;
        let mut warnings = Vec::new();
        if request.replaces(Binary::Kubelet) {
            warnings = kubeadm::upgrade(state, &stage::with_kept_edits(state, request)?, Part::KubeletFiles)?;
            warnings.extend(own_api_server::prefer(state, request)?);
        }
        sync_kubeadms_files()?;
        Ok(warnings)
    }

    /// Returns its warnings.
    fn kubeadm(&self, part: Part) -> Result<Vec<String>, Failure> {
        let kubectl = Kubectl::staged(self.state, Kubelet::inspect()?.kubeconfig());
        // A control plane waits again to read its add-ons, and goes on without them if `Addons` is ignored.
        if let (Err(error), Role::Worker) = (kubectl.get_patiently("/version"), self.request.role) {
            return Err(error.context("kubeadm needs the API server, which the node cannot reach").into());
        }
        let request = stage::with_kept_edits(self.state, self.request)?;
        let result =
            self.skipped_releases(&kubectl).and_then(|()| kubeadm::upgrade(self.state, &request, part));
        sync_kubeadms_files()?;
        let warnings = result?;
        record_written(self.state, self.request);
        if let Some(content) = &self.request.kube_vip_manifest {
            kube_vip::replace(Path::new(kube_vip::MANIFEST), content, &self.state.previous_kube_vip())?;
        }
        Ok(warnings)
    }

    /// Has the kubeadm of each release that a worker skips migrate the kubelet's files.
    fn skipped_releases(&self, kubectl: &Kubectl) -> Result<(), Failure> {
        if self.extras.passing.is_empty() {
            return Ok(());
        }
        let stored = kubeadm::stored_release(&kubeadm::cluster_configuration(kubectl)?);
        let mut request = self.request.clone();
        // They may need the target's fields, and its kubeadm writes the patched file anew.
        request.kubeadm.patches = None;
        for PassingKubeadm { version, .. } in &self.extras.passing {
            let can_read =
                stored.as_ref().is_none_or(|stored| releases::reads_cluster_configuration(version, stored));
            // An earlier attempt came further, and took from the Node what this kubeadm needs.
            let is_overtaken = !version.has_reached(1, 34) && Path::new(kubelet::INSTANCE_CONFIG).exists();
            if can_read && !is_overtaken {
                request.target = version.clone();
                kubeadm::upgrade(&self.state.passing(version), &request, Part::KubeletFiles)?;
            }
        }
        Ok(())
    }

    fn go_back(&self, checkpoints: Checkpoints) -> Result<Option<String>, Failure> {
        let restored = self.restore(checkpoints);
        // Whatever became of the files, the kubelet must not stay stopped.
        let restarted = watch::restart_kubelet(
            self.state,
            self.request,
            &self.request.from,
            self.work.kubelet_deadline(),
        );
        restored?;
        restarted
    }

    fn restore(&self, checkpoints: Checkpoints) -> Result<()> {
        let backup = Backup::load(&self.state.backup()).context("the backup is missing or damaged")?;
        // Their manager may wait minutes for its lock, so the kubelet is not stopped yet. Even if it fails,
        // the files that follow bring the kubelet back.
        let reinstalled = backup.restore_packages();
        // A running kubelet would write its checkpoints again.
        if let Err(error) = systemd::stop(kubelet::UNIT) {
            log(format_args!("{error:#}"));
        }
        let restored =
            reinstalled.and(backup.restore(checkpoints)).and(at_once::put_back_credentials(self.state));
        let containerd = Containerd::inspect().ok().filter(|containerd| backup.holds(&containerd.program));
        restored.and(containerd.map_or(Ok(()), |containerd| containerd.restart_if_replaced()))
    }
}

/// Without the record, the next upgrade only has less evidence of what is a hand edit.
fn record_written(state: &State, request: &Request) {
    let recorded = stage::with_kept_edits(state, request).and_then(|_| stage::record_written(state));
    recorded.unwrap_or_else(|error| log(format_args!("{error:#}")));
}

/// kubeadm does not sync what it writes, and the journal is about to say that it is written.
fn sync_kubeadms_files() -> Result<()> {
    let written = [kubelet::KUBEADM_CONFIG, "/etc/kubernetes"].map(Path::new);
    written.into_iter().filter(|path| path.exists()).try_for_each(files::sync_disk_of)
}
