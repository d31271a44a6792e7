//! Everything that an upgrade fetches, so that a closed site can mirror it beforehand.

use std::collections::BTreeSet;

use refit_api::Procedure;
use refit_protocol::{Addon, Binary, Channel, Component, Source, Version};
use serde::Serialize;
use serde_json::Value;

use crate::observe::kubeadm_config::etcd_pin;

const OFFICIAL_IMAGES: &str = "registry.k8s.io";
const OFFICIAL_PACKAGES: &str = "https://pkgs.k8s.io/core:/stable:";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Downloads {
    /// A `file://` address is a file that each node must have.
    pub files: BTreeSet<String>,
    pub images: BTreeSet<String>,
    /// Those whose tags only the target's kubeadm knows.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub images_without_tag: BTreeSet<String>,
    /// What nodes whose kubelet belongs to a package use, or mirrors of these, instead of the three
    /// binaries. A restore needs the versions that they run now.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub package_repositories: BTreeSet<String>,
}

/// A node that is to be upgraded.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    /// As in the Node's status, such as `arm64`.
    pub architecture: &'a str,
    pub version: &'a Version,
}

/// What is known of the images that kubeadm will run.
#[derive(Clone, Copy, Debug)]
pub enum ControlPlane<'a> {
    /// The upgrade has no control-plane node.
    Untouched,
    /// kubeadm's ClusterConfiguration; null if it cannot be read.
    Configured(&'a Value),
    /// The images as the target's kubeadm named them, in a check of the hosts.
    Checked(&'a [String]),
}

pub fn list<'a>(
    procedure: &Procedure,
    target: &Version,
    hosts: impl IntoIterator<Item = Host<'a>>,
    agent_image: Option<&str>,
    control_plane: ControlPlane<'_>,
) -> Downloads {
    let (mut architectures, mut minors) =
        (BTreeSet::new(), BTreeSet::from([(target.major(), target.minor())]));
    for Host { architecture, version } in hosts {
        architectures.insert(architecture);
        minors.insert((version.major(), version.minor()));
    }
    let mut downloads = Downloads::default();
    if architectures.is_empty() {
        return downloads;
    }
    downloads.images.extend(agent_image.map(str::to_owned));
    match control_plane {
        ControlPlane::Untouched => {}
        ControlPlane::Configured(cluster) => downloads.add_kubeadms(procedure, target, cluster),
        ControlPlane::Checked(images) => downloads.images.extend(images.iter().cloned()),
    }
    for architecture in architectures {
        downloads.add_binaries(procedure, target, architecture);
        downloads.add_runtime(procedure, architecture);
    }
    if procedure.host.packages.applies(&procedure.source) {
        for (major, minor) in minors {
            downloads.add_repositories(Channel::Minor(major, minor));
        }
    }
    downloads
}

fn repository_in(settings: &Value) -> Option<String> {
    settings["imageRepository"].as_str().filter(|it| !it.is_empty()).map(str::to_owned)
}

impl Downloads {
    pub fn join(&mut self, Self { files, images, images_without_tag, package_repositories }: Self) {
        self.files.extend(files);
        self.images.extend(images);
        self.images_without_tag.extend(images_without_tag);
        self.package_repositories.extend(package_repositories);
    }

    /// For a plan in which no node gets a release of Kubernetes.
    pub fn keep_only_runtime(&mut self) {
        self.files.retain(|url| !url.contains("/bin/linux/"));
        self.package_repositories.clear();
    }

    /// A release of etcd that no kubeadm names.
    pub fn add_etcd(&mut self, release: &Version, cluster: &Value) {
        if etcd_pin(cluster).is_none() {
            let repository = repository_in(&cluster["etcd"]["local"]).or_else(|| repository_in(cluster));
            let repository = repository.as_deref().unwrap_or(OFFICIAL_IMAGES);
            self.images
                .insert(format!("{repository}/etcd:{}-0", release.to_string().trim_start_matches('v')));
        }
    }

    /// What a node reads to learn the newest release of each.
    pub fn add_channels(&mut self, procedure: &Procedure, channels: &[Channel]) {
        for &channel in channels {
            if let Source::Mirror(url) = &procedure.source {
                self.files.insert(format!("{url}/{}", channel.file()));
            }
            if procedure.host.packages.applies(&procedure.source) {
                self.add_repositories(channel);
            }
        }
    }

    fn add_repositories(&mut self, minor: Channel) {
        self.package_repositories
            .extend(["deb", "rpm"].map(|kind| format!("{OFFICIAL_PACKAGES}/{minor}/{kind}/")));
    }

    fn add_kubeadms(&mut self, procedure: &Procedure, target: &Version, cluster: &Value) {
        let repository = repository_in(cluster).unwrap_or_else(|| OFFICIAL_IMAGES.to_owned());
        let runs = |addon: Addon, settings: &Value| {
            settings["disabled"] != true && !addon.is_skipped(&procedure.kubeadm.skip_phases)
        };
        let proxy = runs(Addon::KubeProxy, &cluster["proxy"]).then_some("proxy");
        let tag = target.to_string().replace('+', "_");
        let names = ["apiserver", "controller-manager", "scheduler"].into_iter().chain(proxy);
        self.images.extend(names.map(|name| format!("{repository}/kube-{name}:{tag}")));

        let (etcd, dns) = (&cluster["etcd"], &cluster["dns"]);
        let coredns = if repository == OFFICIAL_IMAGES { "coredns/coredns" } else { "coredns" };
        for (is_needed, settings, path, name) in [
            (true, &Value::Null, "pause", "pause"),
            (etcd["external"].is_null() && !procedure.kubeadm.skip_etcd, &etcd["local"], "etcd", "etcd"),
            (runs(Addon::CoreDns, dns), dns, coredns, "coredns"),
        ] {
            let image =
                repository_in(settings).map_or(format!("{repository}/{path}"), |own| format!("{own}/{name}"));
            match settings["imageTag"].as_str() {
                _ if !is_needed => {}
                Some(tag) => self.images.extend([format!("{image}:{tag}")]),
                None => self.images_without_tag.extend([image]),
            }
        }
    }

    fn add_binaries(&mut self, procedure: &Procedure, target: &Version, architecture: &str) {
        for binary in Binary::ALL {
            let mut pins = procedure.digests.iter().filter(|pin| pin.binary == binary && pin.is_of(target));
            let is_pinned = pins.any(|pin| pin.holds_on(architecture));
            let checksum = (!is_pinned).then(|| format!("{binary}.sha256"));
            let folder = |mirror: &str| Source::binaries_url(mirror, target, architecture);
            self.add(&procedure.source, folder, binary.name(), checksum);
        }
    }

    fn add_runtime(&mut self, procedure: &Procedure, architecture: &str) {
        let options = procedure.host.for_agent();
        for component in Component::ALL {
            let Some(release) = options.release(component) else { continue };
            let [archive, checksum] = component.files(&release.version, architecture);
            let is_pinned = release.digests.iter().any(|pin| pin.holds_on(architecture));
            let folder = |mirror: &str| Source::archives_url(mirror, &release.version);
            self.add(&component.source(release), folder, &archive, (!is_pinned).then_some(checksum));
        }
    }

    /// Only a mirror must have the checksum.
    fn add(
        &mut self,
        source: &Source,
        folder: impl Fn(&str) -> String,
        name: &str,
        checksum: Option<String>,
    ) {
        match source {
            Source::Mirror(url) => {
                let names = checksum.into_iter().chain([name.to_owned()]);
                self.files.extend(names.map(|name| format!("{}/{name}", folder(url))));
            }
            Source::Folder(path) => {
                self.files.extend([format!("file://{}/{name}", path.trim_end_matches('/'))])
            }
            Source::Image(reference) => self.images.extend([reference.clone()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    fn listed_with(procedure: Value, architectures: &[&str], control_plane: ControlPlane<'_>) -> Value {
        let (version, target) = (&Version::new(1, 33, 4), &Version::new(1, 34, 3));
        let hosts = architectures.iter().map(|architecture| Host { architecture, version });
        let procedure = from_value(procedure).unwrap();
        to_value(list(&procedure, target, hosts, Some("r.test/refit:1"), control_plane)).unwrap()
    }

    fn listed(procedure: Value, architectures: &[&str]) -> Value {
        listed_with(procedure, architectures, ControlPlane::Checked(&["r.test/pause:3.10.1".to_owned()]))
    }

    #[test]
    fn kubeadms_images_follow_the_clusters_configuration() {
        let images = |cluster| {
            let mut found = listed_with(json!({}), &["amd64"], ControlPlane::Configured(&cluster));
            (found["images"].take(), found["imagesWithoutTag"].take())
        };
        let (tagged, untagged) = images(Value::Null);
        assert_eq!(tagged[3], "registry.k8s.io/kube-proxy:v1.34.3");
        assert_eq!(
            untagged,
            json!(["coredns/coredns", "etcd", "pause"].map(|it| format!("registry.k8s.io/{it}")))
        );

        let etcd = json!({"local": {"imageRepository": "e.test", "imageTag": "3.6.5-0"}});
        let (tagged, untagged) =
            images(json!({"imageRepository": "r.test", "etcd": etcd, "proxy": {"disabled": true}}));
        let own =
            ["apiserver", "controller-manager", "scheduler"].map(|it| format!("r.test/kube-{it}:v1.34.3"));
        assert_eq!(tagged, json!(["e.test/etcd:3.6.5-0", own[0], own[1], own[2], "r.test/refit:1"]));
        assert_eq!(untagged, json!(["r.test/coredns", "r.test/pause"]));
    }

    #[test]
    fn each_architecture_has_its_files_and_a_pin_spares_the_checksum() {
        let pin = format!("arm64/kubelet={}", "ab".repeat(32));
        let found = listed(json!({"digests": [pin]}), &["amd64", "arm64", "amd64"]);
        let files = found["files"].as_array().unwrap();
        let has = |file: &str| {
            files.contains(&format!("https://dl.k8s.io/release/v1.34.3/bin/linux/{file}").into())
        };
        assert!(has("amd64/kubelet.sha256") && has("arm64/kubelet") && !has("arm64/kubelet.sha256"));
        assert_eq!(files.len(), 11);
        let repositories = ["v1.33/deb", "v1.33/rpm", "v1.34/deb", "v1.34/rpm"];
        assert_eq!(
            found["packageRepositories"],
            json!(repositories.map(|it| format!("https://pkgs.k8s.io/core:/stable:/{it}/")))
        );
    }

    #[test]
    fn the_runtimes_archives_and_a_source_image_are_listed() {
        let runtime = json!({"containerd": {"version": "2.1.4"}, "cniPlugins": {"version": "1.8.0", "source": "file:///opt/"}});
        let containerd = "https://github.com/containerd/containerd/releases/download/v2.1.4/containerd-2.1.4-linux-arm64.tar.gz";
        assert_eq!(
            listed(json!({"source": "image:r.test/up:1", "runtime": runtime}), &["arm64"]),
            json!({
                "files": ["file:///opt/cni-plugins-linux-arm64-v1.8.0.tgz", containerd, format!("{containerd}.sha256sum")],
                "images": ["r.test/pause:3.10.1", "r.test/refit:1", "r.test/up:1"],
            })
        );
    }

    #[test]
    fn nothing_is_needed_for_no_nodes() {
        assert_eq!(listed(json!({}), &[]), json!({"files": [], "images": []}));
    }
}
