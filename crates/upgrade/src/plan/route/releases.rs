//! Which release of each minor version a route passes through.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::{ClusterUpgradeSpec, MOST_MINORS};
use refit_protocol::{Channel, Digest, Version, printable};

use crate::observe::ClusterState;

/// Why the releases on the way cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unobtainable {
    #[error("--via (via) names {release}, which is not of a minor version before {target}; take it out")]
    NotOnTheWay { release: Version, target: Version },
    #[error("--via (via) names both {0} and {1}; give one release of each minor version")]
    TwoOfOneMinor(Version, Version),
    #[error(
        "{target} is too far from {from}: one run climbs at most {MOST_MINORS} minor versions; check the version"
    )]
    TooFar { from: Version, target: Version },
    #[error(
        "the way to {target} leads through {minor}, and the source {holder} holds only one release; use a mirror, or \
         a folder whose path names the version, or upgrade one minor version at a time"
    )]
    OnlyTheTarget { holder: String, minor: Channel, target: Version },
    #[error(
        "{target} is pinned by digests, but {release} on the way there is not; add --digest (digests) \
         VERSION/{file}=SHA256 for it"
    )]
    Unpinned { release: String, file: String, target: Version },
}

#[derive(Debug)]
pub struct Releases {
    target: Version,
    /// By minor version.
    known: BTreeMap<u64, Version>,
    /// The minor versions that the route has asked for.
    used: BTreeSet<u64>,
    /// All between this minor version and the target can be had.
    checked_from: u64,
}

impl Releases {
    /// The spec's word counts first, then what the run has `stored`, so that a run never changes its mind.
    pub(super) fn new(
        spec: &ClusterUpgradeSpec,
        target: Version,
        stored: &[Version],
        cluster: &ClusterState,
    ) -> Result<Self, Box<Unobtainable>> {
        let is_before =
            |release: &Version| release.major() == target.major() && release.minor() < target.minor();
        let mut known = BTreeMap::new();
        for release in &spec.via {
            if !is_before(release) {
                return Err(Unobtainable::NotOnTheWay { release: release.clone(), target }.into());
            }
            if let Some(other) = known.insert(release.minor(), release.clone()).filter(|it| it != release) {
                return Err(Unobtainable::TwoOfOneMinor(other, release.clone()).into());
            }
        }
        let pinned = spec.procedure.digests.iter().filter_map(|digest| digest.version.as_ref());
        for release in pinned.chain(stored).chain([cluster.newest_control_plane()]).filter(|it| is_before(it))
        {
            known.entry(release.minor()).or_insert_with(|| release.clone());
        }
        Ok(Self { checked_from: target.minor(), target, known, used: BTreeSet::new() })
    }

    /// Whether all that lies between `from` and the target can be fetched as safely as the target.
    pub(super) fn check_way(
        &mut self,
        from: &Version,
        spec: &ClusterUpgradeSpec,
    ) -> Result<(), Box<Unobtainable>> {
        let (target, procedure) = (self.target.clone(), &spec.procedure);
        if from.minors_behind(&target) > MOST_MINORS.into() {
            return Err(Unobtainable::TooFar { from: from.clone(), target }.into());
        }
        for minor in from.minor() + 1..self.checked_from {
            let release = self.or_first(minor);
            if procedure.source.for_release(&target, &release).is_none() {
                let holder = printable(&procedure.source.to_string());
                return Err(
                    Unobtainable::OnlyTheTarget { holder, minor: Channel::of(&release), target }.into()
                );
            }
            let has_like = |pin: &&Digest| {
                procedure.digests.iter().any(|it| {
                    it.version.as_ref().is_some_and(|own| own.is_same_release(&release))
                        && it.binary == pin.binary
                        && (it.architecture.is_none() || it.architecture == pin.architecture)
                })
            };
            if let Some(pin) =
                procedure.digests.iter().filter(|pin| pin.is_of(&target)).find(|pin| !has_like(pin))
            {
                let folder = pin.architecture.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
                let file = format!("{folder}{}", pin.binary);
                return Err(Unobtainable::Unpinned { release: self.name(&release), file, target }.into());
            }
        }
        self.checked_from = self.checked_from.min(from.minor() + 1);
        Ok(())
    }

    /// One release of each minor version between the two. An unresolved one is its minor version's first.
    pub(super) fn between(&mut self, from: &Version, to: &Version) -> Vec<Version> {
        let minors = from.minor() + 1..to.minor();
        self.used.extend(minors.clone());
        minors.map(|minor| self.or_first(minor)).collect()
    }

    /// Has the source asked for the newest release of the target's own minor version.
    pub(super) fn ask_for_patch(&mut self) {
        self.used.insert(self.target.minor());
    }

    /// What the source has yet to be asked. Until then the route is only for show.
    pub fn unresolved(&self) -> Vec<Channel> {
        let unknown = self.used.iter().filter(|minor| !self.known.contains_key(minor));
        unknown.map(|&minor| Channel::Minor(self.target.major(), minor)).collect()
    }

    /// Those that the route uses and knows.
    pub fn resolved(&self) -> impl Iterator<Item = &Version> {
        self.used.iter().filter_map(|minor| self.known.get(minor))
    }

    pub fn is_resolved(&self, release: &Version) -> bool {
        release.minor() >= self.target.minor() || self.known.contains_key(&release.minor())
    }

    /// "v1.32.3", or "v1.32.x" while it is unresolved.
    pub fn name(&self, release: &Version) -> String {
        if self.is_resolved(release) { release.to_string() } else { format!("{}.x", Channel::of(release)) }
    }

    fn or_first(&self, minor: u64) -> Version {
        self.known.get(&minor).cloned().unwrap_or_else(|| Version::new(self.target.major(), minor, 0))
    }
}
