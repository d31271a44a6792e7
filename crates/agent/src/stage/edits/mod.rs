//! Finds hand edits that kubeadm would discard, and writes the patch that keeps each file's.

mod kubelet_config;
mod pod;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request, shortened};
use serde_json::Value;

use super::forecast::{Forecast, Pods};
use crate::host::{files, manifests, version};
use crate::kubelet::{KUBEADM_CONFIG, Kubelet};
use crate::state::State;
use crate::{excerpt, log};

/// Five files can have edits, and their findings must fit one report together.
const LONGEST_LIST: usize = 300;
const LONGEST_PRINTED_PATCH: usize = 900;

/// What one file would lose.
#[derive(Debug, PartialEq, Eq)]
struct Loss {
    /// Names, never values.
    settings: Vec<String>,
    patch: Value,
    may_hold_secret: bool,
}

/// What a kubeadm patch applies to, and its type.
#[derive(Clone, Copy)]
struct Target<'a> {
    name: &'a str,
    patch_type: &'a str,
}

/// `next` is what kubeadm will write.
pub fn in_manifests(forecast: &Forecast<'_>, kubelet: &Kubelet, next: &Pods) -> Result<Vec<String>> {
    let request = forecast.request;
    let is_the_author = |kubeadm: &_| matches!(version::of_binary(Binary::Kubeadm, kubeadm), Ok(Some(own)) if own.minor() == request.from.minor());
    let author = kubelet.binaries()?.remove(&Binary::Kubeadm).filter(|path| is_the_author(path.as_path()));
    let (stock, by_author) = match author.map(|kubeadm| forecast.stock_pods(Some(&kubeadm))) {
        Some(Ok(stock)) => (stock, true),
        _ => (forecast.stock_pods(None)?, false),
    };

    let mut problems = Vec::new();
    for (component, live) in forecast.respelt_pods()? {
        let (Some(stock), Some(next)) = (stock.get(component), next.get(component)) else { continue };
        let baseline = pod::Baseline {
            is_exact: by_author && manifests::image(&live) == manifests::image(stock),
            configured_flags: configured_flags(&forecast.cluster, component),
        };
        if let Some(loss) = pod::loss(&live, stock, next, &baseline) {
            let file = manifests::path(component).display().to_string();
            problems.push(suggest(&loss, &file, Target { name: component, patch_type: "json" }, request)?);
        }
    }
    Ok(problems)
}

/// `shared` is the cluster's configuration, and `next` is what kubeadm will write.
pub fn in_kubelet_config(request: &Request, shared: &Value, next: &Value) -> Result<Vec<String>> {
    let live = files::read_yaml(Path::new(KUBEADM_CONFIG))?.unwrap_or_default();
    let target = Target { name: "kubeletconfiguration", patch_type: "merge" };
    let loss = kubelet_config::loss(&live, shared, next);
    loss.iter().map(|loss| suggest(loss, KUBEADM_CONFIG, target, request)).collect()
}

/// The names in a component's `extraArgs`: a list in kubeadm's v1beta4, and a map before.
fn configured_flags<'a>(cluster: &'a Value, component: &str) -> Vec<&'a str> {
    let section = match component {
        manifests::ETCD => &cluster["etcd"]["local"],
        manifests::API_SERVER => &cluster["apiServer"],
        "kube-scheduler" => &cluster["scheduler"],
        _ => &cluster["controllerManager"],
    };
    match &section["extraArgs"] {
        Value::Array(flags) => flags.iter().filter_map(|flag| flag["name"].as_str()).collect(),
        Value::Object(flags) => flags.keys().map(String::as_str).collect(),
        _ => Vec::new(),
    }
}

/// A patch is always here in full, for when a report cannot hold it. It outlasts a check's own folder.
fn suggestions() -> PathBuf {
    State::on_host().suggested_patches()
}

fn suggest(loss: &Loss, file: &str, target: Target<'_>, request: &Request) -> Result<String> {
    let folder = request.kubeadm.patches.as_deref();
    let name = patch_name(target, |name| folder.is_some_and(|folder| Path::new(folder).join(name).exists()));
    let suggestions = suggestions();
    files::create_private_folder(&suggestions)
        .and_then(|()| {
            files::write(&suggestions.join(&name), format!("{:#}\n", loss.patch).as_bytes(), 0o600)
        })
        .with_context(|| format!("{file} has hand edits, and their patch cannot be saved"))?;
    log(format_args!("{file} would lose {}", loss.settings.join(", ")));
    Ok(describe(loss, file, &name, folder))
}

/// kubeadm applies patches in the order of their names. This one must follow those that it was computed after.
fn patch_name(target: Target<'_>, is_taken: impl Fn(&str) -> bool) -> String {
    let mut suffix = "_refit".to_owned();
    loop {
        let name = format!("{}{suffix}+{}.json", target.name, target.patch_type);
        if !is_taken(&name) {
            return name;
        }
        suffix += "_more";
    }
}

fn describe(loss: &Loss, file: &str, name: &str, folder: Option<&str>) -> String {
    let settings = shortened(&loss.settings.join(", "), LONGEST_LIST);
    let folder = folder.unwrap_or("a folder that --kubeadm-patches names");
    let patch = loss.patch.to_string();
    let content = if loss.may_hold_secret || excerpt::redacted(&patch) != patch {
        "It may hold a secret, so it is not shown".to_owned()
    } else if patch.len() > LONGEST_PRINTED_PATCH {
        "It is too long to show".to_owned()
    } else {
        format!("It holds: {patch}")
    };
    format!(
        "kubeadm would discard edits in {file}: {settings}. To keep them, copy {} \
         into {folder} on this node. {content}",
        suggestions().join(name).display()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(patch: Value, may_hold_secret: bool) -> String {
        describe(
            &Loss { settings: vec!["--a".into()], patch, may_hold_secret },
            "/file",
            "p.json",
            Some("/p"),
        )
    }

    #[test]
    fn a_patch_is_shown_whole_or_not_at_all() {
        assert!(
            described(json!({"maxPods": 77}), false)
                .ends_with(r#"into /p on this node. It holds: {"maxPods":77}"#)
        );
        assert!(described(json!(["x".repeat(2000)]), false).ends_with("too long to show"));
        for hidden in
            [described(json!(["hunter2"]), true), described(json!(["--oidc-client-secret=hunter2"]), false)]
        {
            assert!(!hidden.contains("hunter2") && hidden.contains("suggested-patches/p.json"), "{hidden}");
        }
    }

    #[test]
    fn a_later_patch_neither_replaces_nor_precedes_an_earlier_one() {
        let target = Target { name: "etcd", patch_type: "json" };
        let first = patch_name(target, |_| false);
        let second = patch_name(target, |name| name == first);
        assert!(["etcd+merge.yaml", "etcd.yaml", "etcd9.yaml", &first, &second].is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn reads_both_forms_of_extra_args() {
        let cluster =
            json!({"apiServer": {"extraArgs": [{"name": "a"}]}, "scheduler": {"extraArgs": {"b": ""}}});
        let flags = |component| configured_flags(&cluster, component);
        assert_eq!(
            (flags("kube-apiserver"), flags("kube-scheduler"), flags("etcd")),
            (vec!["a"], vec!["b"], vec![])
        );
    }
}
