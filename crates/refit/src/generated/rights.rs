//! docs/reference/rights.md

use super::{literals, table};
use crate::rbac::{self, Right};

const INTRODUCTION: &str = "\
# Rights

The chart makes one role for each entry of `controllers`. Workload clusters are reached with their own kubeconfigs.
[The security model](../security.md) says what these rights amount to.";

pub fn page() -> String {
    let sections = rbac::roles().into_iter().map(|(name, rights)| {
        let header = ["Group", "Resources", "Verbs", "Where", "To"];
        format!("## {name}\n\n{}", table(header, rights.iter().map(row)))
    });
    [INTRODUCTION.to_owned()].into_iter().chain(sections).collect::<Vec<_>>().join("\n\n")
}

fn row(right: &Right) -> [String; 5] {
    let name = right.name.map(|name| format!(" named `{name}`")).unwrap_or_default();
    [
        match right.group {
            _ if right.is_for_paths() => "none",
            "" => "core",
            group => group,
        }
        .to_owned(),
        literals(right.resources) + &name,
        right.verbs.join(", "),
        if right.own_namespace { "Refit's namespace" } else { "Everywhere" }.to_owned(),
        right.purpose.to_owned(),
    ]
}
