//! Asks a program for its version. Each gives `None` for a build that does not say.

use std::path::Path;

use anyhow::Result;
use refit_protocol::{Binary, Version};

use super::command::Command;

pub fn of_binary(binary: Binary, path: &Path) -> Result<Option<Version>> {
    let arguments: &[&str] = match binary {
        Binary::Kubeadm => &["version", "--output=short"],
        Binary::Kubelet => &["--version"],
        Binary::Kubectl => &["version", "--client", "--output=yaml"],
    };
    ask(path, arguments)
}

/// Of containerd or CRI-O.
pub fn of_runtime(program: &Path) -> Result<Option<Version>> {
    ask(program, &["--version"])
}

fn ask(program: &Path, arguments: &[&str]) -> Result<Option<Version>> {
    Ok(version_in(&Command::new(program).args(arguments).stdout()?))
}

fn version_in(output: &str) -> Option<Version> {
    output.split_whitespace().find_map(|word| word.split(['~', '+']).next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_binarys_version() {
        let kubectl =
            "clientVersion:\n  gitVersion: v1.34.3\n  goVersion: go1.24.1\nkustomizeVersion: v5.7.1\n";
        for output in ["v1.34.3\n", "Kubernetes v1.34.3\n", kubectl] {
            assert_eq!(version_in(output), Some(Version::new(1, 34, 3)));
        }
    }

    /// Only the first is recorded; the others are written from the projects' documentation.
    #[test]
    fn reads_each_runtimes_version() {
        for (output, version) in [
            ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u3", "v1.6.20"),
            ("containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7193e4", "v2.1.4"),
            ("crio version 1.33.4\n   GitCommit: 8d2f\n   GoVersion: go1.24.6", "v1.33.4"),
        ] {
            assert_eq!(version_in(output).unwrap().to_string(), version);
        }
    }
}
