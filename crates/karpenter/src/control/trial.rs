//! What the nodes of a class's new version say of it.

use jiff::Timestamp;
use refit_runtime::{Cached, Key, Table};

use super::policy::Policy;
use crate::agenda::later;
use crate::kinds::{Node, NodeClaim};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    NoNodes,
    /// With a claim whose node is not Ready, and the next time at which one will be overdue.
    Joining(String, Option<Timestamp>),
    Soaking(Timestamp),
    Proven,
    /// With a claim whose node is overdue.
    Failed(String),
}

/// One bad VM is no reason to replace a fleet again, so a version fails only if no more nodes work than do not.
pub fn judge<'a>(
    claims: impl Iterator<Item = &'a Cached<NodeClaim>>,
    nodes: &Table<Node>,
    policy: &Policy,
    now: Timestamp,
) -> Verdict {
    let (mut ready, mut unready) = (Vec::new(), Vec::new());
    for claim in claims {
        let node = nodes.get(&Key::unscoped(&claim.node));
        let since = node.and_then(|node| node.since).unwrap_or(claim.created).max(claim.created);
        if node.is_some_and(|node| node.is_ready) {
            ready.push(since);
        } else {
            unready.push((later(since, policy.join_timeout), claim.name()));
        }
    }
    unready.sort_unstable();
    let overdue = unready.partition_point(|(deadline, _)| *deadline <= now);
    match (unready.first(), ready.iter().min().map(|since| later(*since, policy.soak))) {
        (Some((_, name)), _) if overdue > 0 && overdue >= ready.len() => Verdict::Failed((*name).to_owned()),
        (Some((_, name)), _) => Verdict::Joining((*name).to_owned(), unready.get(overdue).map(|it| it.0)),
        (None, Some(end)) if end > now => Verdict::Soaking(end),
        (None, Some(_)) => Verdict::Proven,
        (None, None) => Verdict::NoNodes,
    }
}
