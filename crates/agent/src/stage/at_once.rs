//! Whether a control plane's static pods can be replaced in one restart, and with which manifests.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use refit_protocol::{Request, Scope, Version, releases};

use super::edits;
use super::forecast::{Forecast, Pods, skips};
use crate::host::manifests::{self, API_SERVER, CONTROLLERS, ETCD};
use crate::host::static_pod::{Probe, StaticPod};
use crate::kubelet::Kubelet;
use crate::state::State;

/// The text of each manifest that kubeadm writes, or why it must restart them itself, one by one.
/// `request` has the patches that keep edits.
pub fn render(state: &State, request: &Request) -> Result<Result<BTreeMap<&'static str, String>, String>> {
    let kubelet = Kubelet::inspect()?;
    let forecast = Forecast::read(state, request, &kubelet)?;
    let mut texts = if request.scope == Scope::Etcd {
        BTreeMap::from([(
            ETCD,
            std::fs::read_to_string(manifests::path(ETCD)).context("this node runs no etcd")?,
        )])
    } else {
        forecast.next_manifests(request.kubeadm.patches.as_deref().map(Path::new))?
    };
    let parse =
        |(&component, text): (&&'static str, &String)| Some((component, serde_saphyr::from_str(text).ok()?));
    let next: Pods =
        texts.iter().map(parse).collect::<Option<_>>().context("kubeadm wrote no valid manifest")?;
    if let Some(reason) = obstacle(&forecast, &kubelet, &next) {
        if request.scope == Scope::Etcd {
            bail!(no_way_for_etcd(&reason));
        }
        return Ok(Err(reason));
    }
    if let (Some(text), Some(pod)) = (texts.remove(ETCD), next.get(ETCD)) {
        let written = manifests::image(pod);
        texts.extend(etcd_image(&forecast, written)?.map(|image| (ETCD, text.replace(written, &image))));
    }
    if request.scope == Scope::VersionStays {
        // As in the plan, a manifest that is only spelt otherwise has not changed.
        let live = forecast.respelt_pods()?;
        texts.retain(|component, text| {
            let is_same = |pod| edits::changes_to_manifest(component, &live[component], &pod).is_empty();
            !serde_saphyr::from_str(text).is_ok_and(is_same)
        });
    }
    Ok(Ok(texts))
}

/// Why the agent could not stop, start or judge the components by itself.
pub fn obstacle(forecast: &Forecast<'_>, kubelet: &Kubelet, next: &Pods) -> Option<String> {
    let request = forecast.request;
    if !matches!(request.scope, Scope::Etcd | Scope::VersionStays) {
        if !releases::can_restart_at_once(&request.target) {
            return Some(format!("one restart has not been tested with kubeadm {}", request.target));
        }
        if skips(request, "control-plane") {
            return Some("its phase control-plane is skipped".to_owned());
        }
        if !forecast.has_ca_key() {
            return Some("the cluster's CA is external".to_owned());
        }
        if forecast.cluster["featureGates"]["RootlessControlPlane"] == true {
            return Some("RootlessControlPlane needs users that only kubeadm's own restart makes".to_owned());
        }
    }
    if kubelet.settings().static_pod_path() != Some(Path::new(manifests::FOLDER)) {
        return Some(format!("the kubelet does not name {} for its static pods", manifests::FOLDER));
    }
    let local_etcd = manifests::exists(ETCD).then_some(ETCD);
    [API_SERVER].into_iter().chain(CONTROLLERS).chain(local_etcd).find_map(|component| {
        let live = manifests::read(component).unwrap_or_default();
        if !manifests::path(component).symlink_metadata().is_ok_and(|file| file.is_file()) {
            Some(format!("the manifest of {component} is no plain file"))
        } else if [&live].into_iter().chain(next.get(component)).any(|pod| Probe::of(pod).is_none()) {
            Some(format!("{component} has no plain HTTP probe"))
        } else if (StaticPod { component, node: &request.node }).logs().is_empty() {
            Some(format!("{component} has no log in /var/log/pods, by which its process is found"))
        } else {
            // One that is down needs no stopping, but one that answers must be found.
            let answers = || Probe::of(&live).is_some_and(|probe| probe.ask().is_ok());
            let is_hidden = !StaticPod { component, node: &request.node }.runs() && answers();
            is_hidden.then(|| format!("the process of {component} cannot be found"))
        }
    })
}

pub fn no_way_for_etcd(reason: &str) -> String {
    format!(
        "Refit cannot restart etcd here, since {reason}; set etcd.local.imageTag in the ConfigMap kubeadm-config to \
         a late enough release and run `kubeadm upgrade node` on each control plane, or pass --skip-etcd"
    )
}

/// The image that etcd gets where its manifest has been `written` with this one. `None` if etcd stays as it is.
pub fn etcd_image(forecast: &Forecast<'_>, written: &str) -> Result<Option<String>> {
    let request = forecast.request;
    let is_kubeadms = || {
        let has_tag = |listed: &String| {
            listed.ends_with(&format!("/etcd:{}", manifests::repository_and_tag(written).1))
        };
        anyhow::Ok(request.scope == Scope::Etcd || forecast.images()?.iter().any(has_tag))
    };
    let floor = match &request.etcd_floor {
        // A tag in the configuration or in a patch is the user's pin, and so is a digest.
        Some(floor) if !is_pinned(forecast) && !written.contains('@') && is_kubeadms()? => Some(floor),
        _ => None,
    };
    let live = manifests::image(&manifests::read(ETCD)?).to_owned();
    // An etcd that is ahead of kubeadm's gets its new settings all the same.
    Ok(choose(written, &live, floor).or((request.scope == Scope::VersionStays).then_some(live)))
}

/// The image that the route gives etcd before it can move on to the `coming` one, if it needs any.
pub fn floor_image(forecast: &Forecast<'_>, coming: &str) -> Option<String> {
    let floor = releases::etcd::floor(&Version::of_image(coming)?)?.version;
    let running = Version::of_image(manifests::image(forecast.live.get(ETCD)?))?;
    (running.is_older_than(&floor) && !is_pinned(forecast)).then(|| with_release(coming, &floor))
}

fn is_pinned(forecast: &Forecast<'_>) -> bool {
    forecast.cluster["etcd"]["local"]["imageTag"].as_str().is_some_and(|tag| !tag.is_empty())
}

/// Like kubeadm, this never takes etcd back.
fn choose(written: &str, live: &str, floor: Option<&Version>) -> Option<String> {
    let Some(version) = Version::of_image(written) else { return Some(written.to_owned()) };
    let floor = floor.filter(|floor| version.is_older_than(floor) && version.minors_behind(floor) == 0);
    let is_behind =
        Version::of_image(live).is_some_and(|live| floor.unwrap_or(&version).is_older_than(&live));
    (!is_behind).then(|| floor.map_or_else(|| written.to_owned(), |floor| with_release(written, floor)))
}

/// Kubernetes' images of etcd have a revision in their tags, and etcd's own a `v`.
fn with_release(image: &str, release: &Version) -> String {
    match manifests::repository_and_tag(image) {
        (repository, tag) if tag.starts_with('v') => format!("{repository}:{release}"),
        (repository, _) => format!("{repository}:{}-0", release.to_string().trim_start_matches('v')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_gets_the_later_of_kubeadms_release_and_the_floor_and_never_goes_back() {
        let floor = Version::new(3, 5, 26);
        for (written, live, floor, expected) in [
            ("3.5.21-0", "3.5.16-0", None, Some("3.5.21-0")),
            ("3.5.21-0", "3.5.16-0", Some(&floor), Some("3.5.26-0")),
            ("v3.5.21", "v3.5.21", Some(&floor), Some("v3.5.26")),
            ("3.5.27-0", "3.5.16-0", Some(&floor), Some("3.5.27-0")),
            ("3.4.13-0", "3.4.13-0", Some(&floor), Some("3.4.13-0")),
            ("3.5.21-0", "3.5.26-0", None, None),
            ("3.5.21-0", "3.5.30-0", Some(&floor), None),
            ("3.6.5-0", "3.5.26-0", None, Some("3.6.5-0")),
            ("own", "3.5.26-0", Some(&floor), Some("own")),
        ] {
            let image = |tag| format!("registry.test:5000/etcd:{tag}");
            assert_eq!(
                choose(&image(written), &image(live), floor),
                expected.map(image),
                "{written} over {live}"
            );
        }
    }
}
