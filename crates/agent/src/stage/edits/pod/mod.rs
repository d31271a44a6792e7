//! What a static pod's manifest has of its own.
//!
//! Three pods are compared. An edit is where the `live` one differs from the `stock` one, which kubeadm
//! writes for the same version. It is lost if the `next` one lacks it too. So a new version's own
//! changes never count, and neither does an edit that a patch keeps.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Loss;
use crate::excerpt;
use crate::host::manifests::{self, Flag};

/// The image is meant to change; the others say nothing about how the pod runs.
const IGNORED_FIELDS: [&str; 3] = ["image", "creationTimestamp", "status"];

/// etcd reads them only when its member joins, and kubeadm resets them at every upgrade.
const JOINING_FLAGS: [&str; 2] = ["initial-cluster", "initial-cluster-state"];

/// kubeadm wrote these up to v1.33.
const FORMER_DEFAULTS: [&str; 2] =
    ["experimental-initial-corrupt-check", "experimental-watch-progress-notify-interval"];

/// Anything else, such as a variable or another container, might hold a secret that no pattern would find.
const SAFE_TO_SHOW: [&str; 3] = ["volumes", "volumeMounts", "resources"];

pub struct Baseline<'a> {
    /// Whether the stock pod comes from the kubeadm that wrote the live one. If not, its defaults may
    /// differ, so probes are not compared and nothing counts as removed by hand.
    pub is_exact: bool,
    /// Flags that the cluster's configuration adds. A host that lacks one has yet to be given it.
    pub configured_flags: Vec<&'a str>,
}

/// The patch is a JSON patch for `next`.
pub fn loss(live: &Value, stock: &Value, next: &Value, baseline: &Baseline<'_>) -> Option<Loss> {
    let mut comparison =
        Comparison { baseline, settings: Vec::new(), operations: Vec::new(), may_hold_secret: false };
    comparison.compare(&Place::default(), Three { live, stock, next });
    let Comparison { settings, operations, may_hold_secret, .. } = comparison;
    (!operations.is_empty()).then(|| Loss { settings, patch: operations.into(), may_hold_secret })
}

/// One part of each pod; null where a pod lacks it.
#[derive(Clone, Copy)]
struct Three<'a> {
    live: &'a Value,
    stock: &'a Value,
    next: &'a Value,
}

#[derive(Default)]
struct Place {
    /// Into the next pod.
    pointer: String,
    /// For people: the names on the way, without those that every setting of the component shares.
    names: Vec<String>,
}

impl Place {
    fn inside(&self, step: &str, name: &str) -> Self {
        let pointer = format!("{}/{}", self.pointer, step.replace('~', "~0").replace('/', "~1"));
        let is_shared = ["/metadata", "/spec", "/spec/containers/0"].contains(&&*pointer);
        let names = if is_shared { Vec::new() } else { [&self.names[..], &[name.to_owned()]].concat() };
        Self { pointer, names }
    }
}

struct Comparison<'a> {
    baseline: &'a Baseline<'a>,
    settings: Vec<String>,
    operations: Vec<Value>,
    may_hold_secret: bool,
}

impl Comparison<'_> {
    fn compare(&mut self, place: &Place, part @ Three { live, stock, next }: Three<'_>) {
        if live == stock || live == next {
            return;
        }
        match (live, next) {
            (Value::Null, _) => {
                // Variables come from the cluster's configuration, which may be ahead of the host.
                if self.baseline.is_exact && !place.pointer.ends_with("/env") {
                    self.settings.push(format!("the removal of {}", place.names.join(".")));
                    self.operations.push(json!({"op": "remove", "path": place.pointer}));
                }
            }
            (Value::Object(own), Value::Object(coming)) => {
                for name in own.keys().chain(coming.keys()).collect::<BTreeSet<_>>() {
                    if !IGNORED_FIELDS.contains(&&**name)
                        && (self.baseline.is_exact || !name.ends_with("Probe"))
                    {
                        let field = Three { live: &live[name], stock: &stock[name], next: &next[name] };
                        self.compare(&place.inside(name, name), field);
                    }
                }
            }
            (Value::Array(_), Value::Array(_)) if place.pointer == "/spec/containers/0/command" => {
                self.compare_flags(place, part);
            }
            (Value::Array(own), Value::Array(coming)) if own.iter().all(|item| identity(item).is_some()) => {
                for item in own {
                    let name = identity(item).unwrap_or_default();
                    let is_same = |other: &Value| identity(other) == Some(name);
                    let stock = stock.as_array().and_then(|items| items.iter().find(|other| is_same(other)));
                    let index = coming.iter().position(is_same);
                    let step = index.map_or_else(|| "-".to_owned(), |index| index.to_string());
                    let next = index.map_or(&Value::Null, |index| &coming[index]);
                    let item = Three { live: item, stock: stock.unwrap_or(&Value::Null), next };
                    self.compare(&place.inside(&step, name), item);
                }
            }
            _ => {
                self.settings.push(place.names.join("."));
                self.may_hold_secret |=
                    !place.names.first().is_some_and(|name| SAFE_TO_SHOW.contains(&&**name));
                self.operations.push(json!({"op": "add", "path": place.pointer, "value": live}));
            }
        }
    }

    /// A flag that is given twice may add up, so kubeadm's is taken out before the host's is put in.
    fn compare_flags(&mut self, place: &Place, command: Three<'_>) {
        let [live, stock, next] = [command.live, command.stock, command.next].map(manifests::flags_in);
        let (mut surplus, mut wanted) = (BTreeSet::new(), Vec::new());
        for name in live.iter().chain(&next).map(|flag| flag.name).collect::<BTreeSet<_>>() {
            let own = words_of(&live, name);
            if own == words_of(&stock, name) || own == words_of(&next, name) || self.is_no_edit(name, &own) {
                continue;
            }
            self.settings.push(format!("{}--{name}", if own.is_empty() { "the removal of " } else { "" }));
            self.may_hold_secret |=
                live.iter().chain(&next).any(|flag| flag.name == name && looks_secret(flag));
            wanted.extend(own);
            for flag in next.iter().filter(|flag| flag.name == name) {
                surplus.extend((flag.index..).zip(flag.words.iter().copied()));
            }
        }
        // Last first, so that no removal moves the next. Each test fails loudly if a later version has moved it.
        for (index, word) in surplus.into_iter().rev() {
            let path = format!("{}/{index}", place.pointer);
            self.operations.push(json!({"op": "test", "path": path, "value": word}));
            self.operations.push(json!({"op": "remove", "path": path}));
        }
        let end = format!("{}/-", place.pointer);
        self.operations.extend(wanted.iter().map(|word| json!({"op": "add", "path": end, "value": word})));
    }

    fn is_no_edit(&self, flag: &str, own_words: &[&str]) -> bool {
        let Baseline { is_exact, configured_flags } = self.baseline;
        JOINING_FLAGS.contains(&flag)
            || (!is_exact && FORMER_DEFAULTS.contains(&flag))
            || (own_words.is_empty() && (!is_exact || configured_flags.contains(&flag)))
    }
}

/// A patch has one operation for each word, so no pattern would see a name and its value together there.
fn looks_secret(flag: &Flag<'_>) -> bool {
    let joined = flag.words.join("=");
    excerpt::redacted(&joined) != joined
}

fn words_of<'a>(flags: &[Flag<'a>], name: &str) -> Vec<&'a str> {
    flags.iter().filter(|flag| flag.name == name).flat_map(|flag| flag.words.clone()).collect()
}

/// What tells the items of a list apart. One volume can be mounted in several places.
fn identity(item: &Value) -> Option<&str> {
    item["mountPath"].as_str().or(item["name"].as_str())
}

#[cfg(test)]
mod tests;
