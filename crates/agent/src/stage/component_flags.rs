//! Flags, feature gates and admission plugins that would keep a new control plane from starting.
//!
//! The new programs are asked themselves. With `--version` each reads its flags and sets its gates,
//! then exits. Where no image can be run, a table and the new kubelet stand in.

use std::path::Path;

use anyhow::Result;
use refit_protocol::Version;
use serde_json::Value;

use super::check::{Check, Findings};
use super::forecast::Pods;
use crate::host::image_store::ImageStore;
use crate::host::manifests::{self, API_SERVER, Flag};
use crate::kubelet::{Gate, removals};

const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// The minor version of Kubernetes 1 that removed each.
const REMOVED_FLAGS: &[(u64, &str, &str)] = &[
    (24, API_SERVER, "insecure-port"),
    (27, CONTROLLER_MANAGER, "enable-taint-manager"),
    (27, CONTROLLER_MANAGER, "pod-eviction-timeout"),
    (31, CONTROLLER_MANAGER, "volume-host-allow-local-loopback"),
    (31, CONTROLLER_MANAGER, "volume-host-cidr-denylist"),
    (33, API_SERVER, "cloud-config"),
    (33, API_SERVER, "cloud-provider"),
];
const REMOVED_PLUGINS: &[(u64, &str)] =
    &[(25, "PodSecurityPolicy"), (30, "SecurityContextDeny"), (31, "PersistentVolumeLabel")];

/// Runs the new program with these arguments, and gives what it printed: as an error if it failed.
type Program<'a> = &'a dyn Fn(&[&str]) -> Result<String, String>;

/// A check, and the setting that fails it. A flag's value may be a secret, and is left out.
type Refusal = (Check, String);

/// `next` is what kubeadm will write.
pub fn check(
    next: &Pods,
    store: &ImageStore<'_>,
    new_kubelet: &Path,
    target: &Version,
    findings: &mut Findings,
) -> Result<()> {
    for (&component, pod) in next {
        let flags = manifests::flags_of(pod);
        let refusals = match ask(&|arguments| run(store, pod, arguments), &flags) {
            Some(refusals) => refusals,
            None if component == manifests::ETCD => {
                findings.note("etcd's flags were not checked, as ctr could not run its image".to_owned());
                continue;
            }
            None => {
                findings.note(
                    "flags were checked only against a table, as ctr could not run an image".to_owned(),
                );
                look_up(component, &flags, target, &|gate| removals::refuses(new_kubelet, gate, target))?
            }
        };
        for (check, setting) in refusals {
            let problem = format!(
                "the new {component} refuses {setting}; remove it from the ConfigMap kubeadm-config or from \
                 its patch, and from {}",
                manifests::path(component).display()
            );
            findings.add(check, [problem]);
        }
    }
    Ok(())
}

fn run(store: &ImageStore<'_>, pod: &Value, arguments: &[&str]) -> Result<String, String> {
    let program = pod["spec"]["containers"][0]["command"][0].as_str().unwrap_or_default();
    let output = store.run(manifests::image(pod), &[&[program], arguments].concat());
    let output = output.map_err(|error| format!("{error:#}"))?;
    if output.succeeded() { Ok(output.stdout) } else { Err(output.stderr) }
}

/// `None` if the program cannot be run.
fn ask(program: Program<'_>, flags: &[Flag<'_>]) -> Option<Vec<Refusal>> {
    let complaint = |words: &[&str]| program(&[&["--version"], words].concat()).err();
    let mut refusals = Vec::new();
    let all: Vec<_> = flags.iter().flat_map(|flag| flag.words.clone()).collect();
    if complaint(&all).is_some() {
        program(&["--version"]).ok()?;
        // A program names only the first mistake, so each setting is tried by itself.
        let mut suspects = Vec::new();
        for flag in flags {
            match complaint(&flag.words) {
                Some(text) if flag.name != "feature-gates" && refuses_flag(&text) => {
                    refusals.push((Check::ControlPlaneFlags, format!("--{}", flag.name)));
                }
                Some(_) => suspects.push(format!("--{}", flag.name)),
                None => {}
            }
        }
        for gate in listed(flags, &["feature-gates"]) {
            if complaint(&[&format!("--feature-gates={gate}")])
                .is_some_and(|text| removals::is_refusal(&text))
            {
                refusals.push((Check::FeatureGates, format!("the gate {gate}")));
            }
        }
        // Asked again, since the first run may have failed for reasons of the runtime's.
        if refusals.is_empty() && complaint(&all).is_some() {
            let setting = if suspects.is_empty() {
                "some combination of its flags".to_owned()
            } else {
                suspects.join(" or ")
            };
            refusals.push((Check::ControlPlaneFlags, setting));
        }
    }
    let plugins = plugins(flags);
    if !plugins.is_empty() {
        let help = program(&["--help"]).ok()?;
        let (_, known) = help.split_once("list of admission plugins:")?;
        let known: Vec<_> = known.split('.').next()?.split(',').map(str::trim).collect();
        refusals.extend(plugins.into_iter().filter(|plugin| !known.contains(plugin)).map(refused_plugin));
    }
    Some(refusals)
}

/// The kubelet knows the control plane's gates, since all of Kubernetes shares one list.
fn look_up(
    component: &str,
    flags: &[Flag<'_>],
    target: &Version,
    kubelet_refuses: &dyn Fn(&Gate) -> Result<bool>,
) -> Result<Vec<Refusal>> {
    let has_come = |minor| target.has_reached(1, minor);
    let mut refusals = Vec::new();
    for &(minor, owner, name) in REMOVED_FLAGS {
        if has_come(minor) && owner == component && flags.iter().any(|flag| flag.name == name) {
            refusals.push((Check::ControlPlaneFlags, format!("--{name}")));
        }
    }
    for gate in listed(flags, &["feature-gates"]) {
        let setting = gate.trim_start_matches("kube:").to_owned();
        if kubelet_refuses(&Gate { setting, file: String::new() })? {
            refusals.push((Check::FeatureGates, format!("the gate {gate}")));
        }
    }
    let is_removed =
        |plugin: &&str| REMOVED_PLUGINS.iter().any(|&(minor, name)| has_come(minor) && name == *plugin);
    refusals.extend(plugins(flags).into_iter().filter(is_removed).map(refused_plugin));
    Ok(refusals)
}

fn refuses_flag(complaint: &str) -> bool {
    ["unknown flag", "flag provided but not defined", "invalid argument", "invalid value"]
        .iter()
        .any(|words| complaint.contains(words))
}

fn refused_plugin(name: &str) -> Refusal {
    (Check::AdmissionPlugins, format!("the admission plugin {name}"))
}

fn plugins<'a>(flags: &[Flag<'a>]) -> Vec<&'a str> {
    listed(flags, &["enable-admission-plugins", "disable-admission-plugins"])
}

/// The items of the flags with these names, whose values are lists.
fn listed<'a>(flags: &[Flag<'a>], names: &[&str]) -> Vec<&'a str> {
    let values = flags.iter().filter(|flag| names.contains(&flag.name)).filter_map(Flag::value);
    values.flat_map(|list| list.split(',')).map(str::trim).filter(|item| !item.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Answers in the words of kube-apiserver v1.34.3.
    fn api_server(arguments: &[&str]) -> Result<String, String> {
        let has = |text| arguments.iter().any(|argument| argument.contains(text));
        if has("--cloud-provider") {
            Err("Error: unknown flag: --cloud-provider".into())
        } else if has("Retired") {
            Err(r#"run.go:72] "command failed" err="unrecognized feature gate: Retired""#.into())
        } else {
            Ok("Comma-delimited list of admission plugins: AlwaysAdmit, NodeRestriction. The order of".into())
        }
    }

    fn command() -> Value {
        json!([
            "kube-apiserver",
            "--cloud-provider",
            "external",
            "--enable-admission-plugins=NodeRestriction,SecurityContextDeny",
            "--feature-gates=NodeSwap=true,Retired=true",
            "--v=2"
        ])
    }

    fn all_three() -> Vec<Refusal> {
        vec![
            (Check::ControlPlaneFlags, "--cloud-provider".into()),
            (Check::FeatureGates, "the gate Retired=true".into()),
            (Check::AdmissionPlugins, "the admission plugin SecurityContextDeny".into()),
        ]
    }

    #[test]
    fn every_mistake_is_found_though_the_program_names_one() {
        assert_eq!(ask(&api_server, &manifests::flags_in(&command())), Some(all_three()));
        assert_eq!(ask(&api_server, &manifests::flags_in(&json!(["kube-apiserver", "--v=2"]))), Some(vec![]));
    }

    #[test]
    fn an_image_that_cannot_run_proves_nothing() {
        assert_eq!(ask(&|_| Err("ctr: invalid argument".into()), &manifests::flags_in(&command())), None);
    }

    #[test]
    fn the_table_applies_from_the_version_that_removed_a_setting() {
        let command = command();
        let found = |minor| {
            let kubelet = |gate: &Gate| Ok(gate.setting == "Retired=true");
            look_up(API_SERVER, &manifests::flags_in(&command), &Version::new(1, minor, 0), &kubelet).unwrap()
        };
        assert_eq!(found(33), all_three());
        assert_eq!(found(32), all_three()[1..]);
    }

    #[test]
    fn a_refusal_in_unknown_words_is_still_one() {
        let command = json!(["kube-apiserver", "--emulated-version=1.20", "--v=2"]);
        let found = |refuses: &dyn Fn(&[&str]) -> bool| {
            let program =
                |words: &[&str]| if refuses(words) { Err("no".to_owned()) } else { Ok(String::new()) };
            ask(&program, &manifests::flags_in(&command)).unwrap()
        };
        let refusal = |setting: &str| [(Check::ControlPlaneFlags, setting.to_owned())];
        assert_eq!(found(&|words| words.contains(&"--emulated-version=1.20")), refusal("--emulated-version"));
        assert_eq!(found(&|words| words.len() > 2), refusal("some combination of its flags"));
    }
}
