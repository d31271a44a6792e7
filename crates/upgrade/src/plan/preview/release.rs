//! What a plan knows of its target without asking a host.

use std::collections::BTreeMap;

use refit_api::{ClusterUpgradeSpec, NodeNote};
use refit_protocol::releases::{self, Support};
use refit_protocol::{Source, Version};
use refit_runtime::Cached;

use super::{Preview, general};
use crate::observe::Node;
use crate::words;

/// The agent's check of the same.
const RUNTIME_CHECK: &str = "ContainerRuntime";

impl Preview {
    /// Warns of those in `via` that no node passes through.
    pub fn name_unused(&mut self, via: &[Version]) {
        let unused = via.iter().filter(|release| !self.facts.releases.contains(release));
        self.warnings
            .extend(unused.map(|it| general(&format!("--via names {it}, which no node passes through"))));
    }

    pub(crate) fn judge_release(&mut self, spec: &ClusterUpgradeSpec, nodes: &[&Cached<Node>]) {
        let (Some(version), procedure) = (spec.exact_version(), &spec.procedure) else { return };
        self.warnings.extend(releases::caveats(version).iter().map(general));

        let faulty = self.facts.releases.iter().filter(|it| releases::fails_on_empty_kubelet_flags(it));
        self.warnings.extend(faulty.filter_map(|it| releases::caveats(it).last().map(general)));

        for release in self.facts.releases.iter().chain([version]) {
            // A vendor may go on after the end of life.
            let last = releases::last_patch(release).filter(|_| procedure.source == Source::default());
            if let Some(last) = last.filter(|last| last.is_older_than(release)) {
                self.blockers.push(general(&format!(
                    "{release} was never released; its minor version ended with {last}"
                )));
            }
        }

        let mut by_runtime = BTreeMap::<&str, Vec<&str>>::new();
        for node in nodes {
            by_runtime.entry(&node.runtime).or_default().push(node.name());
        }
        let may_come = procedure.may_take_runtime_from_image();
        let coming = procedure
            .host
            .runtime
            .containerd
            .as_ref()
            .map(|release| format!("containerd://{}", release.version));
        for (runtime, names) in by_runtime {
            let note = |message| NodeNote { node: words::some_of(&names), message };
            match releases::runtime_support(coming.as_deref().unwrap_or(runtime), version) {
                Support::Fine => {}
                Support::Refused(why) if !may_come && !procedure.ignores(RUNTIME_CHECK) => {
                    self.blockers.push(note(format!("[{RUNTIME_CHECK}] {why}")));
                }
                Support::Refused(why) | Support::Warning(why) => self.warnings.push(note(why)),
            }
        }
    }
}
