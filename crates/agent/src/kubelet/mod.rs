//! How the kubelet is installed and configured on this host.

pub mod api;
pub mod cgroups;
pub mod flags;
pub mod gates;
mod settings;
pub mod static_pods;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_protocol::Binary;

pub use settings::{ConfigFiles, Gate, Settings};

use crate::host::command_line::{self, CommandLine};
use crate::host::{command, systemd};

pub const UNIT: &str = "kubelet.service";
pub const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const KUBEADM_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// New in v1.34.
pub const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// All that `kubeadm upgrade` writes for the kubelet.
pub const KUBEADM_FILES: [&str; 3] = [KUBEADM_CONFIG, KUBEADM_FLAGS, INSTANCE_CONFIG];

/// No file can have this path. A program that is told to read it stops there.
pub const ABSENT: &str = "/dev/null/absent";

pub struct Kubelet {
    pub command_line: CommandLine,
    /// Its unit's file and drop-ins.
    pub unit_files: Vec<PathBuf>,
    pub files: ConfigFiles,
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
        let files = ConfigFiles::read(&command_line)?;
        Ok(Self { command_line, unit_files: command_line::files_of(&unit), files })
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
        self.settings().runtime_endpoint()
    }

    pub fn root(&self) -> &Path {
        Path::new(self.command_line.value("root-dir").unwrap_or("/var/lib/kubelet"))
    }

    /// `None` if the endpoint is switched off.
    pub fn health_address(&self) -> Option<SocketAddr> {
        self.settings().health_address()
    }

    pub fn settings(&self) -> Settings<'_> {
        self.with(&self.files)
    }

    /// Its settings once these files have replaced the present ones.
    pub fn with<'a>(&'a self, files: &'a ConfigFiles) -> Settings<'a> {
        Settings { command_line: &self.command_line, files }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its flags stand in `/unit`, and its configuration in a file named `config`.
    pub fn kubelet(flags: &str, config: &str) -> Kubelet {
        of_unit(&format!("# /unit\nExecStart=/usr/bin/kubelet --config=CONFIG {flags}"), "", config)
    }

    fn of_unit(unit: &str, environment: &str, config: &str) -> Kubelet {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        std::fs::write(&path, config).unwrap();
        let placed = |text: &str| text.replace("CONFIG", path.to_str().unwrap());
        let command_line = CommandLine::of_unit(&placed(unit), |_| Some(placed(environment))).unwrap();
        Kubelet { files: ConfigFiles::read(&command_line).unwrap(), command_line, unit_files: Vec::new() }
    }

    #[test]
    fn a_kubelet_laid_out_as_by_kubespray_is_understood() {
        let kubelet = of_unit(
            "# /unit\nEnvironmentFile=-/etc/kubernetes/kubelet.env\nExecStart=/usr/local/bin/kubelet \\\n\
             \t\t$KUBE_LOGTOSTDERR \\\n\t\t$KUBE_LOG_LEVEL \\\n\t\t$KUBELET_ARGS \\\n\t\t$KUBELET_CLOUDPROVIDER\n",
            "KUBE_LOG_LEVEL=\"--v=2\"\n\nKUBELET_ARGS=\"--config=CONFIG \\\n--kubeconfig=/k.conf \\\n \"\n\
             KUBELET_CLOUDPROVIDER=\"\"\n\nPATH=/usr/local/bin:/usr/bin\n",
            "containerRuntimeEndpoint : unix:///var/run/containerd/containerd.sock\n\
             healthzBindAddress: \"127.0.0.1\"\nstaticPodPath: /manifests\nfeatureGates:\n",
        );
        let flags = kubelet.command_line.flags.iter().map(|flag| (&*flag.name, &*flag.file));
        let expected = ["v", "config", "kubeconfig"].map(|name| (name, "/etc/kubernetes/kubelet.env"));
        assert_eq!(flags.collect::<Vec<_>>(), expected);
        assert_eq!(kubelet.kubeconfig(), "/k.conf");
        assert_eq!(kubelet.runtime_endpoint(), "unix:///var/run/containerd/containerd.sock");
        assert_eq!(kubelet.settings().static_pod_path(), Some(Path::new("/manifests")));
    }
}
