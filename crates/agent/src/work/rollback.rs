//! Whether an update that succeeded can be taken back.

use anyhow::{Context, Result, ensure};
use refit_protocol::{Binary, Request, Role};

use super::backup::Backup;
use crate::host::{manifests, version};
use crate::kubelet::Kubelet;
use crate::state::State;

/// Changes nothing. Passes again halfway through the rollback, and after it.
pub fn admit(state: &State, request: &Request) -> Result<()> {
    ensure!(
        request.role == Role::Worker && !manifests::exists(manifests::API_SERVER),
        "a control plane is never rolled back, since etcd and stored objects may have moved on"
    );
    let Request { from, target, .. } = request;
    let backup = Backup::load(&state.backup()).filter(|backup| backup.is_of(request));
    let backup = backup.with_context(|| {
        format!("the host holds no backup of {from} from this update; a later upgrade replaces it")
    })?;
    backup.verify()?;
    let kubelet = Kubelet::inspect()?.binaries()?.remove(&Binary::Kubelet);
    // One that cannot say its version is a reason to go back, not a reason against it.
    if let Some(installed) = kubelet.and_then(|path| version::of_binary(Binary::Kubelet, &path).ok()?) {
        ensure!(
            installed.is_same_release(from) || installed.is_same_release(target),
            "the host's kubelet has since been changed to {installed}, so the backup of {from} is out of date"
        );
    }
    Ok(())
}
