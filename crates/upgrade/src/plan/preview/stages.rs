//! What each stage of a plan installs, and what it costs.

use std::collections::BTreeMap;

use refit_api::{ClusterUpgradeSpec, Procedure};
use refit_protocol::{Addon, Version, printable, releases, shortened};
use serde::Serialize;
use serde_json::Value;

use super::{Preview, estimate, general};
use crate::observe::kubeadm_config::etcd_pin;
use crate::plan::route::{NodeGroup, Releases, Stage};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedStage {
    pub kind: StageKind,
    /// Such as `v1.32.x`, while no node has been asked for the release.
    pub kubernetes: String,
    /// What runs after the stage, if it can change there. A `~` marks a guess from another patch release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<String>,
    #[serde(rename = "coreDNS", skip_serializing_if = "Option::is_none")]
    pub coredns: Option<String>,
    pub nodes: usize,
    pub evictions: usize,
    pub estimated_seconds: u64,
    /// How long no API server answers.
    pub api_away_seconds: u64,
    /// Why kubeadm will restart the static pods one by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_way: Option<String>,
    #[serde(skip)]
    pub(super) version: Version,
    #[serde(skip)]
    pub(super) is_resolved: bool,
    #[serde(skip)]
    pub(super) etcd_floor: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StageKind {
    ControlPlanes,
    Etcd,
    Workers,
    /// Control planes whose version stays.
    Maintenance,
}

/// What a plan has learned besides the route.
#[derive(Debug, Default)]
pub struct Facts {
    /// kubeadm's ClusterConfiguration; null if it cannot be read.
    pub configuration: Value,
    /// By release, as its kubeadm named them in a check of the hosts.
    pub images: BTreeMap<String, Vec<String>>,
    /// The oldest member's, if etcd runs on the control planes.
    pub etcd: Option<Version>,
    /// The releases on the way that are known.
    pub releases: Vec<Version>,
    pub has_one_control_plane: bool,
}

impl PlannedStage {
    pub(crate) fn of(stage: &Stage<'_>, releases: &Releases) -> Self {
        let kind = match stage.group {
            NodeGroup::Workers => StageKind::Workers,
            NodeGroup::ControlPlanes if stage.only_maintains() => StageKind::Maintenance,
            NodeGroup::ControlPlanes if stage.moves_only_etcd() => StageKind::Etcd,
            NodeGroup::ControlPlanes => StageKind::ControlPlanes,
        };
        let is_slow = kind == StageKind::ControlPlanes && !releases::can_restart_at_once(&stage.version);
        Self {
            kind,
            kubernetes: releases.name(&stage.version),
            etcd: None,
            coredns: None,
            nodes: stage.moves.len(),
            evictions: 0,
            estimated_seconds: 0,
            api_away_seconds: 0,
            slow_way: is_slow.then(|| "the single restart needs a target of v1.30 or later".into()),
            version: stage.version.clone(),
            is_resolved: releases.is_resolved(&stage.version),
            etcd_floor: stage.etcd_floor().cloned(),
        }
    }
}

impl Preview {
    /// Fills in the stages from the nodes and the facts. It is repeated as more is learned.
    pub(crate) fn total_stages(&mut self, spec: &ClusterUpgradeSpec) {
        let mut etcd = self.facts.etcd.clone().map(|version| (version, true));
        for (stage, nodes) in
            self.stages.iter_mut().zip(self.nodes.chunk_by(|one, next| one.stage == next.stage))
        {
            stage.evictions = nodes.iter().filter_map(|node| node.evictions).sum();
            stage.estimated_seconds = estimate::of_stage(nodes, &spec.pacing);
            if stage.kind == StageKind::Maintenance && self.facts.has_one_control_plane {
                stage.api_away_seconds =
                    nodes.iter().filter_map(|node| node.due.as_ref()).map(estimate::api_away_for).sum();
            }
            if matches!(stage.kind, StageKind::Workers | StageKind::Maintenance) {
                continue;
            }
            let is_slow = stage.slow_way.is_some();
            stage.estimated_seconds += u64::from(is_slow) * estimate::SLOW_WAY_SECONDS * nodes.len() as u64;
            stage.api_away_seconds =
                u64::from(self.facts.has_one_control_plane) * estimate::api_away(is_slow);
            stage.etcd = self.facts.etcd_after(stage, &mut etcd, &spec.procedure);
            stage.coredns = self.facts.coredns_after(stage, &spec.procedure);
        }
        self.estimated_seconds = estimate::of_all(&self.stages);
        self.api_away_seconds = self.stages.iter().map(|stage| stage.api_away_seconds).sum();
    }

    /// A host's reason holds for every stage of the control planes.
    pub(super) fn take_slow_way(&mut self, reason: &str) {
        for stage in self.stages.iter_mut().filter(|stage| stage.kind == StageKind::ControlPlanes) {
            stage.slow_way.get_or_insert_with(|| reason.to_owned());
        }
    }

    pub(super) fn name_etcd_pin(&mut self, procedure: &Procedure) {
        if let Some(tag) = etcd_pin(&self.facts.configuration).filter(|_| !procedure.kubeadm.skip_etcd) {
            self.warnings.push(general(&format!(
                "etcd is pinned to {} by etcd.local.imageTag in the ConfigMap kube-system/kubeadm-config, so Refit \
                 takes it to no other version; remove that line to have it upgraded",
                tidy(tag)
            )));
        }
    }
}

impl Facts {
    /// `running` follows the stages, with whether it is known exactly. etcd never moves back.
    fn etcd_after(
        &self,
        stage: &PlannedStage,
        running: &mut Option<(Version, bool)>,
        procedure: &Procedure,
    ) -> Option<String> {
        if procedure.kubeadm.skip_etcd || !self.configuration["etcd"]["external"].is_null() {
            return None;
        }
        if let Some(tag) = etcd_pin(&self.configuration) {
            return Some(format!("{} (pinned)", tidy(tag)));
        }
        let own = match stage.kind {
            StageKind::Etcd => None,
            _ => Some(self.installed_by(stage, "etcd", |bundled| bundled.etcd)?),
        };
        let floor = stage.etcd_floor.clone().map(|floor| (floor, true));
        *running = [own, floor, running.take()]
            .into_iter()
            .flatten()
            .max_by(|one, other| one.0.cmp_release(&other.0));
        running.as_ref().map(number)
    }

    fn coredns_after(&self, stage: &PlannedStage, procedure: &Procedure) -> Option<String> {
        let settings = &self.configuration["dns"];
        let is_left =
            settings["disabled"] == true || Addon::CoreDns.is_skipped(&procedure.kubeadm.skip_phases);
        match settings["imageTag"].as_str() {
            _ if is_left || stage.kind == StageKind::Etcd => None,
            Some(tag) => Some(format!("{} (pinned)", tidy(tag))),
            None => self.installed_by(stage, "coredns", |bundled| bundled.coredns).as_ref().map(number),
        }
    }

    fn installed_by(
        &self,
        stage: &PlannedStage,
        image: &str,
        listed: fn(releases::Bundled) -> Version,
    ) -> Option<(Version, bool)> {
        let name = format!("/{image}:");
        let mut matching =
            self.images.get(&stage.kubernetes).into_iter().flatten().filter(|it| it.contains(&name));
        if let Some(version) = matching.find_map(|it| Version::of_image(it)) {
            return Some((version, true));
        }
        // An unresolved release is its minor version's newest.
        let patch = if stage.is_resolved { stage.version.patch() } else { u64::MAX };
        let bundled = releases::bundled(&Version::new(stage.version.major(), stage.version.minor(), patch))?;
        let is_exact = bundled.is_exact;
        Some((listed(bundled), is_exact))
    }
}

fn number((version, is_exact): &(Version, bool)) -> String {
    format!("{}{}.{}.{}", if *is_exact { "" } else { "~" }, version.major(), version.minor(), version.patch())
}

fn tidy(tag: &str) -> String {
    printable(&shortened(tag, 128))
}
