//! An upgrade as one bar for each node, from the NodeUpdates' histories.

mod draw;

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{NodePhase, NodeUpdate, PhaseEntry, RunRecord};
use serde::Serialize;

pub use draw::timelines;

/// The upgrade of one cluster to one version.
#[derive(Debug, Serialize)]
pub struct Timeline {
    /// `None` for the cluster that holds the NodeUpdates.
    cluster: Option<String>,
    version: String,
    /// Whether the axis has the time of day, and not the time since the start.
    #[serde(skip)]
    has_clock: bool,
    start: Timestamp,
    seconds: i64,
    /// In the order in which they had their turn.
    nodes: Vec<Track>,
}

#[derive(Debug, Serialize)]
struct Track {
    node: String,
    phase: NodePhase,
    steps: Vec<Step>,
}

/// One stay in a phase, in seconds from the timeline's start.
#[derive(Clone, Copy, Debug, Serialize)]
struct Step {
    phase: NodePhase,
    from: i64,
    to: i64,
}

/// A node's way through one stage.
struct Visit<'a> {
    node: &'a str,
    phase: NodePhase,
    history: &'a [PhaseEntry],
}

impl Step {
    fn is_idle(self) -> bool {
        is_idle(self.phase)
    }
}

/// Whether a node in this phase only waits for others.
fn is_idle(phase: NodePhase) -> bool {
    matches!(phase, NodePhase::Pending | NodePhase::Staged)
}

impl Timeline {
    /// Without `now`, a step that is under way ends with the last thing that happened.
    pub fn all(updates: &[&NodeUpdate], now: Option<Timestamp>) -> Vec<Self> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &update in updates {
            groups.entry((super::cluster_of(update), update.spec.version.to_string())).or_default().push(
                Visit {
                    node: &update.spec.node_name,
                    phase: update.phase(),
                    history: update.status.as_ref().map_or(&[], |status| &status.history),
                },
            );
        }
        let timeline =
            |((cluster, version), updates): (_, Vec<_>)| Self::new(cluster, version, &updates, now);
        groups.into_iter().filter_map(timeline).collect()
    }

    pub fn of_record(record: &RunRecord) -> Option<Self> {
        let updates = record.spec.updates.iter();
        let visits: Vec<_> =
            updates.map(|it| Visit { node: &it.node, phase: it.phase, history: &it.history }).collect();
        Some(Self { has_clock: true, ..Self::new(None, record.spec.summary.to.clone(), &visits, None)? })
    }

    fn new(
        cluster: Option<String>,
        version: String,
        updates: &[Visit<'_>],
        now: Option<Timestamp>,
    ) -> Option<Self> {
        let times = || updates.iter().flat_map(|it| it.history).map(|it| it.at.0);
        // While all only wait, as after a halt, a growing axis would just squeeze the bars.
        let underway = updates.iter().any(|update| !update.phase.is_final() && !is_idle(update.phase));
        let (start, end) = (times().min()?, times().chain(now.filter(|_| underway)).max()?);
        let mut nodes: Vec<_> = updates.iter().map(|update| Track::new(update, start, end)).collect();
        nodes.sort_by_cached_key(|track| (track.turn().unwrap_or(i64::MAX), track.node.clone()));
        Some(Self {
            cluster,
            version,
            has_clock: false,
            start,
            seconds: start.duration_until(end).as_secs(),
            nodes,
        })
    }

    /// Each phase that took any time, the slowest first, with each node's time in it, the shortest first.
    fn by_phase(&self) -> Vec<(NodePhase, Vec<(i64, &str)>)> {
        let mut phases: Vec<(NodePhase, Vec<(i64, &str)>)> = Vec::new();
        for track in &self.nodes {
            for (phase, seconds) in track.work() {
                entry(&mut phases, phase).push((seconds, &track.node));
            }
        }
        for (_, times) in &mut phases {
            times.sort_unstable();
        }
        let total = |times: &[(i64, &str)]| times.iter().map(|it| it.0).sum::<i64>();
        phases.retain(|(_, times)| total(times) > 0);
        phases.sort_by_key(|(_, times)| -total(times));
        phases
    }
}

impl Track {
    fn new(&Visit { node, phase, history }: &Visit<'_>, start: Timestamp, end: Timestamp) -> Self {
        let ends = history.iter().skip(1).map(|next| next.at.0).chain([end]);
        let second = |time| start.duration_until(time).as_secs();
        let steps =
            history.iter().zip(ends).filter(|(entry, _)| !entry.phase.is_final()).map(|(entry, end)| {
                // Two replicas' clocks may differ.
                Step { phase: entry.phase, from: second(entry.at.0), to: second(end.max(entry.at.0)) }
            });
        Self { node: node.into(), phase, steps: steps.collect() }
    }

    /// When the node was first disturbed.
    fn turn(&self) -> Option<i64> {
        self.steps
            .iter()
            .find(|step| !step.is_idle() && step.phase != NodePhase::Staging)
            .map(|step| step.from)
    }

    /// The seconds in each phase that is no mere wait. A phase that came twice counts together.
    fn work(&self) -> Vec<(NodePhase, i64)> {
        let mut work = Vec::new();
        for step in self.steps.iter().filter(|step| !step.is_idle()) {
            *entry(&mut work, step.phase) += step.to - step.from;
        }
        work
    }

    /// The phase to show in each of `cells` equal parts of `seconds`. A step has the cells whose middle it
    /// covers, so that nodes which took turns do not seem to overlap; but work too brief for that still shows.
    fn cells(&self, seconds: i64, cells: i64) -> impl Iterator<Item = Option<Step>> {
        (0..cells).map(move |cell| {
            let overlap = |step: &Step| {
                (step.to * cells).min((cell + 1) * seconds) - (step.from * cells).max(cell * seconds)
            };
            let covers_middle = |step: &Step| {
                (2 * step.from * cells..2 * step.to * cells).contains(&((2 * cell + 1) * seconds))
            };
            let is_brief_work = |step: &Step| !step.is_idle() && (step.to - step.from) * cells < seconds;
            let within = self
                .steps
                .iter()
                .filter(|step| covers_middle(step) || (is_brief_work(step) && overlap(step) > 0));
            within.max_by_key(|step| (!step.is_idle(), overlap(step))).copied()
        })
    }
}

/// Keeps phases in the order in which they first came.
fn entry<T: Default>(entries: &mut Vec<(NodePhase, T)>, phase: NodePhase) -> &mut T {
    let place = entries.iter().position(|entry| entry.0 == phase).unwrap_or_else(|| {
        entries.push((phase, T::default()));
        entries.len() - 1
    });
    &mut entries[place].1
}

#[cfg(test)]
mod tests;
