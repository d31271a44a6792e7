//! A control plane's certificates and kubeconfigs, which every upgrade renews.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_protocol::Request;

use crate::host::kubectl::{ADMIN_KUBECONFIG, Kubectl, patiently};
use crate::host::manifests::{self, API_SERVER, ETCD};
use crate::host::{etcd, files, tls};
use crate::kubeadm;
use crate::kubelet::Kubelet;
use crate::state::State;
use crate::work::backup::{Backup, Checkpoints, Contents};

/// Below the cluster's `certificatesDir`, each as `.crt` and `.key`.
const LEAVES: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
    "front-proxy-client",
];
const KUBECONFIGS: [&str; 4] =
    ["admin.conf", "controller-manager.conf", "scheduler.conf", "super-admin.conf"];

/// Renews those `named`, or else all. The old ones are kept only until the step ends, and so apart from the backup.
pub fn renew(state: &State, request: &Request, named: &[String]) -> Result<()> {
    // kubeadm writes in place, so a power cut may have torn one.
    put_back(state)?;
    let cluster = kubeadm::cluster_configuration(&Kubectl::staged(state, ADMIN_KUBECONFIG))?;
    let folder = Path::new(kubeadm::certificates_folder(&cluster));
    let leaves =
        LEAVES.iter().flat_map(|name| ["crt", "key"].map(|end| folder.join(name).with_extension(end)));
    let kubeconfigs = KUBECONFIGS.map(|name| Path::new(manifests::FOLDER).with_file_name(name));
    let own = PathBuf::from(Kubelet::inspect()?.kubeconfig());
    let kubernetes = leaves.chain(kubeconfigs).chain([own]).collect();
    let contents = Contents { kubernetes, checkpoints: Vec::new(), others: Vec::new() };
    Backup::ensure(&state.old_credentials(), request, &contents)?;
    for name in named.iter().map(String::as_str).chain(named.is_empty().then_some("all")) {
        kubeadm::renew_certificate(state, name, folder).context("kubeadm cannot renew the certificates")?;
    }
    files::sync_disk_of(folder)
}

/// The API server and etcd read their files anew by themselves, so neither is restarted for a renewal.
pub fn await_served(renewed: &[String]) -> Result<()> {
    let check = |component: &str, address, file: &str, authority: &str| {
        let (file, authority) = (manifests::flag(component, file)?, manifests::flag(component, authority)?);
        patiently(|| tls::serves(address, file.as_ref(), authority.as_ref()))
            .with_context(|| format!("{component} does not serve its new certificate"))
    };
    if renewed.iter().any(|name| name == "apiserver") {
        let address = manifests::advertised_endpoint(&manifests::read(API_SERVER)?)?;
        check(API_SERVER, address, "tls-cert-file", "client-ca-file")?;
    }
    if renewed.iter().any(|name| name == "etcd-server")
        && let Ok(address) = etcd::own_url()?.trim_start_matches("https://").parse()
    {
        check(ETCD, address, "cert-file", "trusted-ca-file")?;
    }
    Ok(())
}

pub fn put_back(state: &State) -> Result<()> {
    Backup::load(&state.old_credentials()).map_or(Ok(()), |backup| backup.restore(Checkpoints::Leave))
}
