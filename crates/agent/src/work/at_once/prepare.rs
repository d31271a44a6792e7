//! All that comes before the restart and changes nothing that runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Due, Request, Scope};

use super::{Replacement, etcd_data, read};
use crate::failure::Failure;
use crate::host::command::Command;
use crate::host::files;
use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, patiently};
use crate::host::manifests::{self, API_SERVER, CONTROLLERS, ETCD};
use crate::state::State;
use crate::work::phase::Remarks;
use crate::{kubeadm, stage};

/// Remarks on no replacement if there is nothing to restart, or if kubeadm must do it its own way.
pub fn prepare(state: &State, request: &Request, due: &Due) -> Result<Remarks, Failure> {
    let is_etcd_alone = request.scope == Scope::Etcd;
    let request = &if is_etcd_alone { request.clone() } else { stage::with_kept_edits(state, request)? };
    let stays = request.scope == Scope::VersionStays;
    let only_renews = stays && due.control_plane_settings.is_empty();
    let texts = match if only_renews { Ok(BTreeMap::new()) } else { stage::render(state, request)? } {
        Ok(texts) => texts,
        Err(reason) if stays => {
            return Err(Failure::new(format!("the static pods cannot be restarted, since {reason}")));
        }
        Err(reason) => {
            let note = Some(format!("kubeadm restarted the components one by one, since {reason}"));
            return Ok(Remarks { note, ..Remarks::default() });
        }
    };
    let changes = |component: &str| {
        let live = fs::read_to_string(manifests::path(component)).ok();
        texts.get(component).is_some_and(|text| Some(text) != live.as_ref())
    };
    let has_new_kubelet = request.replaces(Binary::Kubelet);
    if !has_new_kubelet && due.certificates.is_empty() && !texts.keys().any(|component| changes(component)) {
        return Ok(Remarks::default());
    }
    // A new kubelet may restart every container. etcd must not go while its API server runs, and a controller
    // exits without that.
    let restarts_etcd = manifests::exists(ETCD) && (changes(ETCD) || has_new_kubelet);
    let restarts_api_server = !stays || restarts_etcd || changes(API_SERVER);
    let restarts = |component: &&str| match *component {
        ETCD => restarts_etcd,
        API_SERVER => restarts_api_server,
        // It reads the certificate in its kubeconfig only as it starts.
        _ => restarts_api_server || changes(component) || !due.certificates.is_empty(),
    };
    let kept = CONTROLLERS
        .into_iter()
        .chain([API_SERVER, ETCD])
        .filter(|it| !restarts(it))
        .map(str::to_owned)
        .collect();
    let warnings = if is_etcd_alone || stays { Vec::new() } else { kubeadm::preflight(state, request)? };

    let kubectl = Kubectl::staged(state, ADMIN_KUBECONFIG);
    let mut replacement = Replacement {
        date: Command::new("date").arg("+%Y-%m-%d-%H-%M-%S").stdout()?.trim().to_owned(),
        has_other_api_servers: patiently(|| kubectl.api_endpoints())?.len() > 1,
        kept,
        etcd_data: None,
    };
    let (old, next) = (replacement.old_manifests(), state.next_manifests());
    for component in replacement.components() {
        let path = manifests::path(component);
        let live = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        keep(&old, component, &live, files::mode(&path)?)?;
        match texts.get(component) {
            Some(text) => keep(&next, component, text.as_bytes(), 0o600)?,
            None => keep(&next, component, &live, files::mode(&path)?)?,
        }
    }
    if changes(ETCD) {
        let (old, next) = (read(&old, ETCD)?, read(&next, ETCD)?);
        if manifests::image(&old) != manifests::image(&next) && stage::is_etcd_alone()? {
            replacement.etcd_data = etcd_data::folder_of(&old);
        }
    }
    Ok(Remarks { warnings, replacement: Some(replacement), ..Remarks::default() })
}

fn keep(folder: &Path, component: &str, content: &[u8], mode: u32) -> Result<()> {
    files::create_private_folder(folder)?;
    files::write(&manifests::path_in(folder, component), content, mode)
}
