//! Finds files that the user pinned, but not for this node.

use anyhow::{Result, bail};
use refit_protocol::{Binary, Component, Request};

use super::check::Findings;

/// Go's names, for those that Kubernetes or containerd has been released for.
const ARCHITECTURES: [&str; 6] = ["amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"];

/// Like a wrong digest, its error cannot be ignored.
pub fn check(request: &Request, architecture: &str, findings: &mut Findings) -> Result<()> {
    let mut judge = |file: &str, pinned_on: Vec<Option<&str>>| {
        // A pin without an architecture holds everywhere.
        let Some(pinned_on) = pinned_on.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
        if pinned_on.is_empty() || pinned_on.contains(&architecture) {
            return Ok(());
        }
        if let Some(unknown) = pinned_on.iter().find(|name| !ARCHITECTURES.contains(name)) {
            bail!(
                "a digest of {file} names the unknown architecture {unknown}; use Go's name, which for this \
                 node is {architecture}"
            );
        }
        findings.note(format!("{file} is pinned, but not for this node's {architecture}"));
        Ok(())
    };
    for binary in Binary::ALL {
        let pins = request.digests.iter().filter(|pin| pin.binary == binary && pin.is_of(&request.target));
        judge(binary.name(), pins.map(|pin| pin.architecture.as_deref()).collect())?;
    }
    for component in Component::ALL {
        let pins = request.host.release(component).into_iter().flat_map(|release| &release.digests);
        judge(component.name(), pins.map(|pin| pin.architecture.as_deref()).collect())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use refit_protocol::{Release, Step, Version};

    use super::*;
    use crate::journal::tests::request;

    /// The notes of an arm64 node, or its error.
    fn checked(request: &Request) -> Result<Vec<String>, String> {
        let mut findings = Findings::ignoring(&[]);
        check(request, "arm64", &mut findings).map_err(|error| error.to_string())?;
        Ok(findings.passed(String::new()).log)
    }

    fn pinning(files: &[&str]) -> Request {
        let digests = files.iter().map(|file| format!("{file}={}", "ab".repeat(32)).parse().unwrap());
        Request { digests: digests.collect(), ..request("a", Step::Stage) }
    }

    #[test]
    fn a_file_that_is_pinned_only_elsewhere_is_named() {
        for files in [&[][..], &["kubelet", "amd64/kubelet"], &["amd64/kubelet", "arm64/kubelet"]] {
            assert_eq!(checked(&pinning(files)), Ok(vec![]), "{files:?}");
        }
        let notes = checked(&pinning(&["kubeadm", "amd64/kubelet"])).unwrap();
        assert_eq!(notes, ["kubelet is pinned, but not for this node's arm64"]);
    }

    #[test]
    fn a_misnamed_architecture_leaves_nothing_unpinned() {
        let error = checked(&pinning(&["amd64/kubelet", "aarch64/kubelet"])).unwrap_err();
        assert!(error.contains("kubelet names the unknown architecture aarch64"), "{error}");

        let mut request = pinning(&[]);
        let digests = vec![format!("aarch64={}", "ab".repeat(32)).parse().unwrap()];
        request.host.containerd = Some(Release { version: Version::new(2, 1, 4), source: None, digests });
        assert!(checked(&request).unwrap_err().starts_with("a digest of containerd"));
    }
}
