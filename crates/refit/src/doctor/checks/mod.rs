//! Each check is a pure function of the [`Facts`]. One that does not apply finds nothing.

mod azure;
mod cluster;
mod cluster_api;
mod crds;
mod installation;
mod shards;
mod upstream;

#[cfg(test)]
mod tests;

pub use azure::secret_of;
pub use crds::crd_names;
pub use upstream::CAPZ_GATES;

use super::Finding;
use super::facts::Facts;

/// The error says what could not be read.
type Verdict<'a> = Result<Vec<Finding>, &'a str>;

type Check = fn(&Facts) -> Verdict<'_>;

const CHECKS: &[(&str, Check)] = &[
    ("operator", installation::operator),
    ("rights", installation::rights),
    ("crds", crds::own),
    ("other-crds", crds::foreign),
    ("pod-security", installation::pod_security),
    ("agent-image", installation::agent_image),
    ("skew", cluster::skew),
    ("clocks", cluster::clocks),
    ("shares", shards::shards),
    ("feature-gates", cluster_api::gates),
    ("rollouts", cluster_api::rollouts),
    ("extension", cluster_api::extension),
    ("upstream", upstream::rivals),
    ("capz-gates", upstream::stopped_by_gates),
    ("azure", azure::karpenter),
    ("azure-identities", azure::identities),
];

pub fn all(facts: &Facts) -> Vec<Finding> {
    let run = |&(check, judge): &(&'static str, Check)| {
        let findings = judge(facts).unwrap_or_else(|why| {
            vec![Finding::warning(format!("not checked: {why}"), "run this again with cluster-admin rights")]
        });
        findings.into_iter().map(move |finding| Finding { check, ..finding })
    };
    CHECKS.iter().flat_map(run).collect()
}

fn or_ok(problems: Vec<Finding>, otherwise: impl Into<String>) -> Vec<Finding> {
    if problems.is_empty() { vec![Finding::ok(otherwise)] } else { problems }
}
