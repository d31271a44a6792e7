//! How the kubelet is installed and configured on this host.

pub mod removals;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_protocol::Binary;
use serde::Deserialize;
use serde_json::Value;

use crate::host::command_line::{self, CommandLine};
use crate::host::{command, files, systemd};

pub const UNIT: &str = "kubelet.service";
pub const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const KUBEADM_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// All that `kubeadm upgrade` writes for the kubelet. The last is new in v1.34.
pub const KUBEADM_FILES: [&str; 3] = [KUBEADM_CONFIG, KUBEADM_FLAGS, "/var/lib/kubelet/instance-config.yaml"];

pub struct Kubelet {
    pub command_line: CommandLine,
    /// Its unit's file and drop-ins.
    pub unit_files: Vec<PathBuf>,
    config: Config,
    /// Those of `--config-dir`. Each outranks `config` and the ones before it.
    drop_ins: Vec<(PathBuf, Config)>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    container_runtime_endpoint: Option<String>,
    fail_cgroup_v1: Option<bool>,
    feature_gates: BTreeMap<String, bool>,
    healthz_bind_address: Option<String>,
    healthz_port: Option<u16>,
}

/// A feature gate as `NAME=VALUE`, and the file that sets it.
#[derive(Debug, PartialEq, Eq)]
pub struct Gate {
    pub setting: String,
    pub file: String,
}

impl Kubelet {
    /// Reads what the next start would use, which may differ from what runs.
    pub fn inspect() -> Result<Self> {
        let unit = systemd::cat(UNIT)?;
        let command_line = CommandLine::on_host(&unit).with_context(|| format!("{UNIT} has no ExecStart"))?;
        ensure!(
            command_line.program.ends_with("kubelet"),
            "{UNIT} starts {}, and Refit can replace only a kubelet that systemd starts directly",
            command_line.program.display()
        );
        let config = match command_line.value("config") {
            Some(path) => files::read_yaml(Path::new(path))?.unwrap_or_default(),
            None => Config::default(),
        };
        let drop_ins = drop_ins(&command_line)?;
        Ok(Self { command_line, unit_files: command_line::files_of(&unit), config, drop_ins })
    }

    /// The real file of each binary that the host has. A worker often lacks kubectl, and is not given one.
    pub fn binaries(&self) -> Result<BTreeMap<Binary, PathBuf>> {
        let program = &self.command_line.program;
        let binaries: BTreeMap<_, _> = Binary::ALL
            .into_iter()
            .filter_map(|binary| {
                let beside = Some(program.with_file_name(binary.name())).filter(|path| path.is_file());
                let real = beside.or_else(|| command::find(binary.name()))?.canonicalize().ok()?;
                // A link to a program of another name leads to a launcher, such as snap.
                real.file_name()?.to_str()?.starts_with(binary.name()).then_some((binary, real))
            })
            .collect();
        ensure!(binaries.contains_key(&Binary::Kubelet), "{} is not a kubelet's own file", program.display());
        Ok(binaries)
    }

    pub fn kubeconfig(&self) -> &str {
        self.command_line.value("kubeconfig").unwrap_or("/etc/kubernetes/kubelet.conf")
    }

    pub fn runtime_endpoint(&self) -> &str {
        let flag = self.command_line.value("container-runtime-endpoint");
        let endpoint = flag.or(self.setting(|config| config.container_runtime_endpoint.as_deref()));
        endpoint.filter(|text| !text.is_empty()).unwrap_or("unix:///run/containerd/containerd.sock")
    }

    pub fn root(&self) -> &Path {
        Path::new(self.command_line.value("root-dir").unwrap_or("/var/lib/kubelet"))
    }

    pub fn accepts_cgroup_v1_explicitly(&self) -> bool {
        let flag = self.command_line.value("fail-cgroupv1").map(|value| value != "false");
        flag.or(self.setting(|config| config.fail_cgroup_v1)) == Some(false)
    }

    /// `None` if the endpoint is switched off.
    pub fn health_address(&self) -> Option<SocketAddr> {
        let port = self.command_line.value("healthz-port").and_then(|port| port.parse().ok());
        let port = port.or(self.setting(|config| config.healthz_port)).unwrap_or(10248);
        let address = self.command_line.value("healthz-bind-address");
        let address = address.or(self.setting(|config| config.healthz_bind_address.as_deref()));
        let address = address.and_then(|text| text.parse::<IpAddr>().ok()).filter(|ip| !ip.is_unspecified());
        (port != 0).then(|| SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port))
    }

    /// `next` is the configuration that kubeadm is about to put in place of the present one.
    pub fn gates(&self, next: Option<&Value>) -> Result<Vec<Gate>> {
        let flags = self.command_line.flags.iter().filter(|flag| flag.name == "feature-gates");
        let from_flags = flags.flat_map(|flag| {
            let settings =
                flag.value.iter().flat_map(|value| value.split(',')).filter(|text| !text.is_empty());
            settings.map(|setting| Gate { setting: setting.trim().to_owned(), file: flag.file.clone() })
        });
        let mut gates: Vec<_> = from_flags.collect();
        match next {
            Some(next) => {
                let next = Config::deserialize(next)
                    .context("cannot understand the kubelet's next configuration")?;
                gates.extend(
                    next.gates(&format!(
                        "the ConfigMap kubelet-config or its patch, and from {KUBEADM_CONFIG}"
                    )),
                );
            }
            None => gates.extend(self.config.gates(self.command_line.value("config").unwrap_or_default())),
        }
        for (path, drop_in) in &self.drop_ins {
            gates.extend(drop_in.gates(&path.display().to_string()));
        }
        Ok(gates)
    }

    fn setting<'a, T>(&'a self, read: impl Fn(&'a Config) -> Option<T>) -> Option<T> {
        self.drop_ins.iter().rev().map(|(_, drop_in)| drop_in).chain([&self.config]).find_map(read)
    }
}

/// In the kubelet's order, which takes in the folders within.
fn drop_ins(command_line: &CommandLine) -> Result<Vec<(PathBuf, Config)>> {
    let mut folders = Vec::from_iter(command_line.value("config-dir").map(PathBuf::from));
    let mut paths = Vec::new();
    while let Some(folder) = folders.pop() {
        paths.extend(files::within(&folder)?);
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        folders.extend(entries.filter(|path| path.is_dir() && !path.is_symlink()));
    }
    paths.retain(|path| path.extension().is_some_and(|kind| kind == "conf"));
    paths.sort();
    let read = |path: PathBuf| {
        let drop_in = files::read_yaml::<Option<Config>>(&path)?.flatten();
        Ok((path, drop_in.unwrap_or_default()))
    };
    paths.into_iter().map(read).collect()
}

impl Config {
    fn gates(&self, file: &str) -> Vec<Gate> {
        let gate = |(name, on)| Gate { setting: format!("{name}={on}"), file: file.to_owned() };
        self.feature_gates.iter().map(gate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubelet(flags: &str, config: &str) -> Kubelet {
        let unit = format!("# /unit\nExecStart=/usr/bin/kubelet --config=/config {flags}");
        let command_line = CommandLine::of_unit(&unit, |_| None).unwrap();
        Kubelet {
            drop_ins: drop_ins(&command_line).unwrap(),
            command_line,
            unit_files: Vec::new(),
            config: serde_saphyr::from_str(config).unwrap(),
        }
    }

    #[test]
    fn flags_outrank_the_configuration() {
        let address = |flags, config| kubelet(flags, config).health_address().map(|a| a.to_string());
        assert_eq!(address("", "kind: x").unwrap(), "127.0.0.1:10248");
        assert_eq!(
            address("--healthz-port 9", "{healthzPort: 8, healthzBindAddress: '::1'}").unwrap(),
            "[::1]:9"
        );
        assert_eq!(address("", "healthzPort: 0"), None);
        assert!(kubelet("", "failCgroupV1: false").accepts_cgroup_v1_explicitly());
        assert!(!kubelet("--fail-cgroupv1=true", "failCgroupV1: false").accepts_cgroup_v1_explicitly());
    }

    #[test]
    fn gates_come_from_both() {
        let gates = kubelet("--feature-gates=A=true,B=false", "featureGates: {C: true}").gates(None).unwrap();
        let gates: Vec<_> = gates.iter().map(|gate| format!("{} {}", gate.setting, gate.file)).collect();
        assert_eq!(gates, ["A=true /unit", "B=false /unit", "C=true /config"]);
    }

    #[test]
    fn the_gates_that_count_are_those_that_the_new_kubelet_will_read() {
        let folder = tempfile::tempdir().unwrap();
        for (name, gate) in [("10.conf", "DropIn"), ("10.conf.bak", "Unread")] {
            std::fs::write(folder.path().join(name), format!("featureGates: {{{gate}: true}}")).unwrap();
        }
        let kubelet =
            kubelet(&format!("--config-dir={}", folder.path().display()), "featureGates: {Old: true}");
        let gates = kubelet.gates(Some(&serde_json::json!({"featureGates": {"Next": false}}))).unwrap();
        assert_eq!(gates.iter().map(|gate| &gate.setting).collect::<Vec<_>>(), ["Next=false", "DropIn=true"]);
    }

    #[test]
    fn the_last_drop_in_outranks_the_configuration_but_not_a_flag() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("10")).unwrap();
        for (name, content) in [
            ("05.conf", "{healthzPort: 1, healthzBindAddress: 10.0.0.1}"),
            ("10/a.conf", "{healthzPort: 2, containerRuntimeEndpoint: 'unix:///crio.sock'}"),
            ("20.conf", "{healthzPort: 3, failCgroupV1: false}"),
        ] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let with =
            |flag| kubelet(&format!("--config-dir={} {flag}", folder.path().display()), "healthzPort: 8");
        assert_eq!(with("").health_address().unwrap().to_string(), "10.0.0.1:3");
        assert_eq!(with("").runtime_endpoint(), "unix:///crio.sock");
        assert!(with("").accepts_cgroup_v1_explicitly());
        assert_eq!(with("--healthz-port=0").health_address(), None);
    }
}
