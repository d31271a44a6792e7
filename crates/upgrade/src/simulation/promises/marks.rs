//! Promise 4: who set each cordon, pause and annotation, and who takes it away.

use serde_json::Value;

use super::objects::{has, name, uid};
use super::{Checker, Verdict, keep};
use crate::fixtures::Difference;

pub const CORDON: &str = "/spec/unschedulable";
pub const CORDONED_BY: &str = "refit.dev/cordoned-by";

/// Each with its kind, and any annotation that puts it into Refit's care.
pub const MARKS: [(&str, &str, &str); 5] = [
    ("Node", CORDON, CORDONED_BY),
    ("Machine", "/metadata/annotations/cluster.x-k8s.io~1skip-remediation", ""),
    ("Machine", "/metadata/annotations/clusterctl.cluster.x-k8s.io~1block-move", ""),
    ("MachineHealthCheck", "/metadata/annotations/cluster.x-k8s.io~1paused", ""),
    ("MachineDeployment", "/spec/paused", "refit.dev/unpause"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Refit,
    User,
    /// A user, on an object that says that the mark is Refit's to remove.
    UserForRefit,
}

impl Checker {
    pub(super) fn follow_marks(
        &mut self,
        &Difference { kind, old, new, .. }: &Difference<'_>,
        by_refit: bool,
    ) -> Verdict {
        for (_, mark, care) in MARKS.into_iter().filter(|(of, ..)| *of == kind && !new.is_null()) {
            let key = (uid(new).to_owned(), mark);
            let had = old.pointer(mark).filter(|_| uid(old) == uid(new));
            if had == new.pointer(mark) {
                continue;
            }
            let author = self.marks.remove(&key);
            keep(4, !by_refit || author != Some(Author::User), || {
                format!("Refit changed a user's {mark} on the {kind} {}", name(new))
            })?;
            if new.pointer(mark).is_some() {
                let user = if has(new, care) { Author::UserForRefit } else { Author::User };
                self.marks.insert(key, if by_refit { Author::Refit } else { user });
            }
        }
        Ok(())
    }

    pub(super) fn has_cordoned(&self, node: &Value) -> bool {
        has(node, CORDONED_BY) && self.marks.get(&(uid(node).to_owned(), CORDON)) == Some(&Author::Refit)
    }

    pub(super) fn is_refits(&self, object: &Value, mark: &'static str) -> bool {
        self.marks.get(&(uid(object).to_owned(), mark)).is_some_and(|author| *author != Author::User)
    }
}
