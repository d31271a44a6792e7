//! Brings the agent to nodes through the API server, with no image of its own.
//!
//! The program travels in `ConfigMap`s beside its pod. That runs on Kubernetes' `pause` image, where the host's own
//! shell and tools unpack the program and compare its digest with the one in the pod's spec.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use jiff::SignedDuration;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, HostPathVolumeSource, Node, Pod, ProjectedVolumeSource, Volume,
    VolumeMount, VolumeProjection,
};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use refit_api::names::{AGENT_FOR, AGENT_PART};
use refit_protocol::{Version, releases};
use refit_runtime::{clock, describe};
use tokio::sync::Mutex;

use super::Program;
use crate::observe::{kubeadm_config, namespace};
use crate::words;

const OFFICIAL_IMAGES: &str = "registry.k8s.io";
const PARTS: &str = "/refit-parts";

/// Its one argument is the digest.
const UNPACK: &str = r#"set -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin
cat /refit-parts/* | gzip -dc >/refit-agent
if ! echo "$1  /refit-agent" | sha256sum -c --status; then
  echo "the agent from the ConfigMaps does not match its SHA-256, and was not run" >&2
  exit 1
fi
chmod 700 /refit-agent
exec /refit-agent step"#;

/// After this long, the parts of another process that no pod mounts count as left behind.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(24);

/// Each process has parts of its own, so that it can remove them whatever others do.
pub struct Carried {
    programs: Vec<Program>,
    id: String,
    /// The namespaces that it has made parts in. The lock keeps pods from all uploading them at once.
    supplied: Mutex<Vec<(Client, String)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotCarried {
    #[error("{0}")]
    OtherArchitecture(String),
    #[error("{}", describe(.0))]
    Request(#[from] kube::Error),
}

impl Carried {
    /// Of two for one architecture, the first counts.
    pub fn new(programs: Vec<Program>) -> Self {
        let id = format!("{:08x}", RandomState::new().hash_one(0) >> 32);
        Self { programs, id, supplied: Mutex::default() }
    }

    pub fn architectures(&self) -> String {
        words::some_of(self.programs.iter().map(|it| it.architecture))
    }

    /// The error says what to pass instead.
    pub fn program_for(&self, architecture: &str) -> Result<&Program, String> {
        self.programs.iter().find(|it| it.architecture == architecture).ok_or_else(|| {
            format!(
                "this refit carries an agent for {}, and none for {architecture}; pass --agent-file with the \
                 refit-agent from the archive for {architecture}, or --agent-image with an image for every node",
                self.architectures()
            )
        })
    }

    /// Completes a pod for its node, and sees to it that the parts which it mounts exist.
    pub async fn equip(&self, client: &Client, namespace: &str, pod: &mut Pod) -> Result<(), NotCarried> {
        let name = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
        let nodes = Api::<Node>::all(client.clone());
        let (node, configuration) = tokio::try_join!(nodes.get(&name), kubeadm_config::fetch(client))?;
        let status = node.status.unwrap_or_default();
        let info = status.node_info.unwrap_or_default();
        let program = self.program_for(&info.architecture).map_err(NotCarried::OtherArchitecture)?;
        let present = status.images.into_iter().flatten().filter_map(|it| it.names).flatten();
        let repository = configuration["imageRepository"].as_str().filter(|it| !it.is_empty());
        let image = pause_image(present, repository, info.kubelet_version.parse().ok().as_ref());
        self.fit(pod, program, image);
        Ok(self.supply(client, namespace, program).await?)
    }

    /// Completes a pod that will never run, for a dry run.
    pub fn mock(&self, pod: &mut Pod) {
        if let Some(program) = self.programs.first() {
            self.fit(pod, program, pause_image([].into_iter(), None, None));
        }
    }

    /// Removes this process's parts, unless a pod still needs them.
    pub async fn clean_up(&self) -> Result<(), kube::Error> {
        for (client, namespace) in std::mem::take(&mut *self.supplied.lock().await) {
            let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
            let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
            let pods = pods.list(&ListParams::default().labels(AGENT_FOR).fields(unfinished)).await?;
            let live = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            let volumes = live.filter_map(|pod| pod.spec?.volumes).flatten();
            let sources = volumes.filter_map(|it| it.projected?.sources).flatten();
            let mounted: Vec<_> = sources.filter_map(|it| Some(it.config_map?.name)).collect();
            let maps = Api::<ConfigMap>::namespaced(client, &namespace);
            for part in maps.list_metadata(&ListParams::default().labels(AGENT_PART)).await? {
                let is_old =
                    part.creation_timestamp().is_some_and(|it| it.0 + ABANDONED_AFTER < clock::now());
                let is_own = part.labels().get(AGENT_PART) == Some(&self.id);
                if (is_own || is_old) && !mounted.contains(&part.name_any()) {
                    unless(404, maps.delete(&part.name_any(), &DeleteParams::default()).await)?;
                }
            }
        }
        Ok(())
    }

    fn part_name(&self, program: &Program, number: usize) -> String {
        format!("refit-agent-{}-{}-{number:02}", self.id, program.architecture)
    }

    fn fit(&self, pod: &mut Pod, program: &Program, image: String) {
        let Some(spec) = &mut pod.spec else { return };
        let Some(agent) = spec.containers.first_mut() else { return };
        agent.image = Some(image);
        agent.command = Some(["/bin/sh", "-c", UNPACK, "unpack", program.sha256()].map(Into::into).into());

        let part = |number| VolumeProjection {
            config_map: Some(ConfigMapProjection {
                name: self.part_name(program, number),
                ..Default::default()
            }),
            ..VolumeProjection::default()
        };
        let sources = Some((0..program.parts().count()).map(part).collect());
        let parts = Volume {
            projected: Some(ProjectedVolumeSource { sources, default_mode: None }),
            ..Volume::default()
        };
        // Only these two architectures keep the dynamic linker in /lib64, and the others may lack that folder.
        let linker = matches!(program.architecture, "amd64" | "ppc64le").then_some("/lib64");
        let of_host = ["/usr", "/bin", "/lib"].into_iter().chain(linker).map(|path| {
            let folder = HostPathVolumeSource { path: path.into(), type_: Some("Directory".into()) };
            (path, Volume { host_path: Some(folder), ..Volume::default() })
        });
        for (path, volume) in of_host.chain([(PARTS, parts)]) {
            let name = path.trim_start_matches('/').to_owned();
            let mount = VolumeMount {
                name: name.clone(),
                mount_path: path.into(),
                read_only: Some(true),
                ..Default::default()
            };
            agent.volume_mounts.get_or_insert_default().push(mount);
            spec.volumes.get_or_insert_default().push(Volume { name, ..volume });
        }
    }

    async fn supply(&self, client: &Client, namespace: &str, program: &Program) -> Result<(), kube::Error> {
        let mut supplied = self.supplied.lock().await;
        let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let own = ListParams::default().labels(&format!("{AGENT_PART}={}", self.id));
        let present = maps.list_metadata(&own).await?;
        if present.items.is_empty() {
            supplied.push((client.clone(), namespace.into()));
            namespace::ensure(client, namespace).await?;
        }
        for (number, bytes) in program.parts().enumerate() {
            let name = Some(self.part_name(program, number));
            if present.iter().any(|it| it.metadata.name == name) {
                continue;
            }
            let labels = Some([(AGENT_PART.into(), self.id.clone())].into());
            let part = ConfigMap {
                metadata: ObjectMeta { name, labels, ..ObjectMeta::default() },
                binary_data: Some([(format!("{number:02}"), ByteString(bytes.into()))].into()),
                immutable: Some(true),
                data: None,
            };
            unless(409, maps.create(&PostParams::default(), &part).await)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Carried").field(&self.architectures()).finish()
    }
}

fn unless<T>(code: u16, answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        answer => answer.map(drop),
    }
}

/// One that the node has, or else the one that its kubeadm would pull. Any tenant can bring an image named `pause`
/// to a node, so only Kubernetes' and kubeadm's own repositories count.
fn pause_image(
    mut present: impl Iterator<Item = String>,
    repository: Option<&str>,
    kubelet: Option<&Version>,
) -> String {
    let prefixes = [repository.unwrap_or(OFFICIAL_IMAGES), OFFICIAL_IMAGES].map(|it| format!("{it}/pause:"));
    let is_trusted = |name: &String| {
        let mut tags = prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
        tags.any(|tag| !tag.is_empty() && tag.chars().all(|c| c.is_ascii_digit() || c == '.'))
    };
    let tested = Version::new(releases::NEWEST_TESTED.0, releases::NEWEST_TESTED.1, 0);
    present
        .find(is_trusted)
        .unwrap_or_else(|| format!("{}{}", prefixes[0], releases::pause_tag(kubelet.unwrap_or(&tested))))
}

#[cfg(test)]
mod tests {
    use super::super::program::tests::elf;
    use super::*;
    use crate::fixtures::v;

    #[test]
    fn only_a_pause_image_from_a_trusted_repository_is_used() {
        let chosen = |present: &[&str], repository| {
            pause_image(present.iter().map(|&it| it.into()), repository, Some(&v("1.32.3")))
        };
        let strangers =
            ["evil.test/pause:3.9", "registry.k8s.io.evil.test/pause:3.9", "mirror.test/pause:5000/x:1"];
        assert_eq!(chosen(&strangers, None), "registry.k8s.io/pause:3.10");
        assert_eq!(chosen(&strangers, Some("mirror.test")), "mirror.test/pause:3.10");
        for own in ["registry.k8s.io/pause:3.8", "mirror.test/pause:3.6"] {
            assert_eq!(chosen(&[strangers[0], own], Some("mirror.test")), own);
        }
    }

    #[test]
    fn a_node_of_another_architecture_is_told_what_to_pass() {
        let carried = Carried::new(vec![Program::new(elf(62, 1, 0).into()).unwrap()]);
        assert!(carried.program_for("amd64").is_ok());
        let refusal = carried.program_for("arm64").err().unwrap();
        assert!(refusal.contains("none for arm64; pass --agent-file") && refusal.contains("--agent-image"));
    }
}
