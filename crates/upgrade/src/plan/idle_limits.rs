//! Limits that protect nothing, because no worker has their label.

use refit_api::{NodeNote, Pacing};
use refit_runtime::Cached;

use super::preview::general;
use crate::observe::Node;

pub fn of(pacing: &Pacing, workers: &[&Cached<Node>]) -> Vec<NodeNote> {
    if workers.is_empty() {
        return Vec::new();
    }
    let labels = || workers.iter().flat_map(|node| node.labels.keys());
    let unknown =
        pacing.group_budgets.iter().map(|it| &it.label).filter(|label| labels().all(|it| it != *label));
    let mut notes: Vec<_> = unknown
        .map(|label| {
            let fix = match labels().find(|it| it.eq_ignore_ascii_case(label)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "see `kubectl get nodes --show-labels`".into(),
            };
            general(&format!(
                "no selected worker has the label {label}, so its group budget limits nothing; {fix}"
            ))
        })
        .collect();
    if pacing.one_zone_at_a_time && workers.iter().all(|node| node.zone().is_empty()) {
        notes.push(general(
            "no selected worker has the label topology.kubernetes.io/zone, so one zone at a time limits nothing; \
             label the workers",
        ));
    }
    notes
}
