//! What a plan knows of its target without asking a host.

use std::collections::BTreeMap;

use refit_api::{ClusterUpgradeSpec, NodeNote};
use refit_protocol::Source;
use refit_protocol::releases::{self, Support};
use refit_runtime::Cached;

use super::{Preview, general};
use crate::observe::Node;
use crate::words;

/// The agent's check of the same.
const RUNTIME_CHECK: &str = "ContainerRuntime";

impl Preview {
    pub(crate) fn judge_release(&mut self, spec: &ClusterUpgradeSpec, nodes: &[&Cached<Node>]) {
        let ClusterUpgradeSpec { version, procedure, .. } = spec;
        self.warnings.extend(releases::caveats(version).iter().map(general));

        // A vendor may go on after the end of life.
        let last = releases::last_patch(version).filter(|_| procedure.source == Source::default());
        if let Some(last) = last.filter(|last| last.is_older_than(version)) {
            self.blockers
                .push(general(&format!("{version} was never released; its minor version ended with {last}")));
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
