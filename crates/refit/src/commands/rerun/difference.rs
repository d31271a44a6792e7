//! Settings side by side, by their fields' names, so that a new field cannot be left out.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Duration, Expression, Selector};
use refit_api::ClusterUpgradeSpec;
use refit_protocol::{printable, shortened};
use refit_upgrade::words::length;
use serde_json::{Value, json};

/// Such as a certificate.
const LONGEST_VALUE: usize = 200;

/// A line for each setting that changes, and for each that stays and is not as in `standing`. Each begins
/// with its line break.
pub fn between(old: &ClusterUpgradeSpec, new: &ClusterUpgradeSpec, standing: &ClusterUpgradeSpec) -> String {
    let [old, new, standing] = [old, new, standing].map(settings);
    let text =
        |value: Option<&String>| value.map_or("none".into(), |it| printable(&shortened(it, LONGEST_VALUE)));
    let mut kept = Vec::new();
    let mut changed = Vec::new();
    for field in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let value = new.get(field);
        if old.get(field) != value {
            changed.push(format!("\n  Changed  {field}: {} → {}", text(old.get(field)), text(value)));
        } else if standing.get(field) != value {
            kept.push(format!("\n  Kept     {field}: {}", text(value)));
        }
    }
    kept.concat() + &changed.concat()
}

fn settings(spec: &ClusterUpgradeSpec) -> BTreeMap<String, String> {
    let mut fields = json!(spec);
    // These read better as their flags take them.
    fields["nodeSelector"] = selector(&spec.node_selector);
    fields["longJobs"]["selector"] = spec.pacing.long_jobs.selector.as_ref().map_or(Value::Null, selector);
    fields["maintenanceWindows"] = spec.pacing.maintenance_windows.iter().map(ToString::to_string).collect();
    let mut settings = BTreeMap::new();
    flatten("", &fields, &mut settings);
    settings
}

fn selector(selector: &LabelSelector) -> Value {
    let Ok(terms) = Selector::try_from(selector.clone()) else { return json!(selector) };
    let shortest = |term| match term {
        Expression::In(key, values) if values.len() == 1 => {
            Expression::Equal(key, values.into_iter().collect())
        }
        term => term,
    };
    json!(terms.into_iter().map(shortest).collect::<Selector>().to_string())
}

fn flatten(path: &str, value: &Value, settings: &mut BTreeMap<String, String>) {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let text = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(name, value)| flatten(&format!("{path}.{name}"), value, settings));
        }
        Value::Null => return,
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::String(text) if text.ends_with('s') => {
            text.parse::<Duration>().map_or_else(|_| text.clone(), length)
        }
        value => plain(value),
    };
    if !text.is_empty() {
        settings.insert(path.trim_start_matches('.').to_owned(), text);
    }
}
