//! Promises 2, 3 and 5: what must hold when Refit touches a node, or says how it ended.

use serde_json::Value;

use super::marks::CORDONED_BY;
use super::objects::{
    by_uid, has_ended, is_control_plane, is_cordoned, kubelet, minor, name, needs_repair, node_name,
    node_uid, phase, text, uid,
};
use super::{Checker, Scene, Verdict, keep};
use crate::fixtures::Difference;

impl Checker {
    pub(super) fn judge_step(
        &mut self,
        &Difference { kind, old, new, .. }: &Difference<'_>,
        scene: &Scene<'_>,
        changing: &[(&str, &str)],
    ) -> Verdict {
        match kind {
            "Node" if is_cordoned(new) && !is_cordoned(old) => {
                scene.touches(text(&new["metadata"]["annotations"][CORDONED_BY]), "cordons")
            }
            "AgentPod" if old.is_null() => scene.starts_agent(new),
            "Pod" => {
                scene.knows(&["Node", "Pod", "Budget"], "evicts")?;
                let node = scene.basis.objects.get("Node", text(&old["spec"]["nodeName"]));
                keep(2, is_cordoned(node) && self.starts.contains_key(uid(node)), || {
                    format!("Refit evicts {} from a node that it is not draining", name(old))
                })
            }
            "NodeUpdate" => {
                let lets_go = old["metadata"]["finalizers"][0].is_string()
                    && new["metadata"]["finalizers"][0].is_null();
                keep(
                    3,
                    !lets_go || needs_repair(old) || changing.iter().all(|(_, id)| *id != uid(old)),
                    || format!("Refit lets go of {} while its host is being changed", node_name(old)),
                )?;
                if lets_go {
                    self.overlook_pods(old, scene);
                }
                match phase(new) {
                    same if same == phase(old) => Ok(()),
                    "Applying" | "Rebooting" | "Reverting" => scene.has_drained(new),
                    "ControlPlane" if new["spec"]["route"]["scope"] == "with-kubelet" => {
                        scene.has_drained(new)
                    }
                    "Succeeded" => self.has_arrived(new, scene),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// A known shortfall: in a workload cluster no owner collects such a pod.
    fn overlook_pods(&mut self, update: &Value, scene: &Scene<'_>) {
        let blind = scene.knows(&["Node", "Server", "AgentPod"], "").is_err();
        let overlooked = scene.now.all("AgentPod").filter(|pod| {
            pod["metadata"]["labels"]["refit.dev/node-update"] == uid(update)
                && (blind || by_uid(&scene.basis.objects, "AgentPod", uid(pod)).is_null())
        });
        self.overlooked.extend(overlooked.map(|pod| uid(pod).to_owned()));
    }

    fn has_arrived(&self, update: &Value, scene: &Scene<'_>) -> Verdict {
        let version = text(&update["spec"]["version"]);
        let seen = by_uid(&scene.basis.objects, "Node", node_uid(update));
        let stays = ["kubelet-stays", "etcd"].contains(&text(&update["spec"]["route"]["scope"]));
        keep(
            3,
            kubelet(seen) == version
                || (stays && scene.level(seen) == version)
                || self.reached.contains(&(node_uid(update).into(), version.into())),
            || format!("{} has succeeded, and never ran {version}", node_name(update)),
        )
    }
}

impl Scene<'_> {
    fn knows(&self, kinds: &[&str], doing: &str) -> Verdict {
        let unknown = kinds.iter().find(|kind| self.basis.unknown.contains_key(**kind));
        keep(5, unknown.is_none(), || format!("Refit {doing} while it cannot read {}", unknown.unwrap()))
    }

    /// Only for a NodeUpdate that is still running, and only the Node that it names.
    fn touches(&self, update_uid: &str, doing: &str) -> Verdict {
        self.knows(&["Node", "AgentPod"], doing)?;
        let seen = by_uid(&self.basis.objects, "NodeUpdate", update_uid);
        let (update, node) = (by_uid(self.now, "NodeUpdate", update_uid), node_name(seen));
        keep(5, uid(self.basis.objects.get("Node", node)) == node_uid(seen), || {
            format!("Refit {doing} another machine of the name {node}")
        })?;
        keep(5, !update.is_null() && !has_ended(update), || {
            format!("Refit {doing} {node} for a NodeUpdate that has ended")
        })
    }

    fn starts_agent(&self, pod: &Value) -> Verdict {
        let labels = &pod["metadata"]["labels"];
        let (update_uid, step) = (text(&labels["refit.dev/node-update"]), text(&labels["refit.dev/step"]));
        // It only reads, and belongs to no NodeUpdate.
        if step == "resolve" {
            return Ok(());
        }
        self.touches(update_uid, &format!("runs the step {step} on"))?;
        let update = by_uid(self.now, "NodeUpdate", update_uid);
        let node = by_uid(self.now, "Node", node_uid(update));
        if step == "reboot" && update["status"]["agentRestarts"] == 0 {
            self.spares_budget(name(node))?;
        }
        if update["spec"]["route"]["scope"] == "version-stays" && step != "stage" {
            let due = update["status"]["due"].as_object();
            keep(4, due.is_some_and(|due| !due.is_empty()), || {
                format!("{} needs nothing, and gets {step}", name(node))
            })?;
            return Ok(());
        }
        if node.is_null() || !["apply", "control-plane"].contains(&step) {
            return Ok(());
        }
        let target = minor(text(&update["spec"]["version"]));
        let passed =
            update["spec"]["route"]["via"].as_array().into_iter().flatten().map(|it| minor(text(it)));
        let skipped = minor(self.level(node)) + 1..target;
        keep(2, skipped.into_iter().all(|it| passed.clone().any(|own| own == it)), || {
            format!("{} skips a minor version", name(node))
        })?;
        // A node that joins later is not the step's doing.
        let is_left = |it: &&Value| {
            minor(kubelet(it)) + 3 < target && !by_uid(&self.basis.objects, "Node", uid(it)).is_null()
        };
        let left = self.now.all("Node").find(is_left).filter(|_| is_control_plane(node));
        keep(2, left.is_none(), || {
            format!("{} leaves the kubelet of {} behind", name(node), left.map_or("", name))
        })?;
        let behind = self.now.all("Node").find(|it| is_control_plane(it) && minor(self.level(it)) < target);
        keep(2, is_control_plane(node) || behind.is_none(), || {
            format!("{} goes ahead of the control plane {}", name(node), behind.map_or("", name))
        })
    }

    /// The version of its API server, or else of its kubelet.
    fn level<'a>(&'a self, node: &'a Value) -> &'a str {
        let pod = self.now.get("Component", &format!("kube-apiserver-{}", name(node)));
        text(&pod["spec"]["containers"][0]["image"]).rsplit_once(':').map_or(kubelet(node), |(_, tag)| tag)
    }

    /// No API server asks a budget about the pods that a reboot stops.
    fn spares_budget(&self, node: &str) -> Verdict {
        let seen = &self.basis.objects;
        let stopped = seen.all("Pod").filter(|pod| pod["spec"]["nodeName"] == node).count() as u64;
        let allowed = seen.get("Budget", "web")["status"]["disruptionsAllowed"].as_u64().unwrap_or(0);
        keep(2, stopped <= allowed, || {
            format!("{node} is rebooted with {stopped} pods, and their budget allows {allowed}")
        })
    }

    /// A kubelet that is swapped under its pods gets round their budget.
    fn has_drained(&self, update: &Value) -> Verdict {
        let (seen, procedure) = (&self.basis.objects, &update["spec"]["procedure"]);
        let (name_of_node, from) = (node_name(update), text(&update["status"]["fromVersion"]));
        let (due, stays) = (&update["status"]["due"], update["spec"]["route"]["scope"] == "version-stays");
        let disturbs = ["Rebooting", "Reverting"].contains(&phase(update))
            || (procedure["reboot"] == true && !stays)
            || due["osUpdates"].is_number()
            || minor(kubelet(seen.get("Node", name_of_node))).max(minor(from))
                < minor(text(&update["spec"]["version"]));
        if !disturbs || procedure["drain"]["mode"] == "never" {
            return Ok(());
        }
        self.knows(&["Pod", "Budget"], "calls a node drained")?;
        keep(2, is_cordoned(seen.get("Node", name_of_node)), || {
            format!("{name_of_node} is changed without a cordon")
        })?;
        let left = seen.all("Pod").find(|pod| {
            pod["spec"]["nodeName"] == name_of_node && uid(self.now.get("Pod", name(pod))) == uid(pod)
        });
        keep(2, left.is_none(), || {
            format!("{name_of_node} is changed under its pod {}", left.map_or("", name))
        })
    }
}
