//! Brings the binaries of any release on the route from the host's source.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use refit_protocol::{Binary, Request, Source};

use super::fetch::{self, Supplier};
use super::folder::Folder;
use super::mirror::{Layout, Mirror};
use super::packages::{self, Owners};
use crate::host::{architecture, files};
use crate::network::Route;
use crate::state::State;

pub struct Supply<'a> {
    /// The packages of the host's binaries, if it is upgraded through them.
    pub owners: Option<&'a Owners>,
    pub image: Option<&'a Folder>,
    pub route: &'a Route,
}

impl Supply<'_> {
    /// Stages these binaries of the request's target, and nothing to install them with. Returns their digests.
    pub fn fetch(
        &self,
        state: &State,
        request: &Request,
        binaries: &[Binary],
    ) -> Result<BTreeMap<Binary, String>> {
        let architecture = architecture::of_host();
        let supplier: Box<dyn Supplier> = match (self.owners, &request.source) {
            (Some(owners), _) => {
                Box::new(packages::unpack(state, &request.target, owners, self.route, binaries)?)
            }
            (None, Source::Mirror(url)) => {
                let settings = self.route.http_settings()?;
                Box::new(Mirror::new(url, Layout::Binaries, &request.target, &architecture, settings))
            }
            (None, Source::Folder(path)) => Box::new(Folder::open(path, path.clone())?),
            (None, Source::Image(_)) => {
                let found = self.image.and_then(|image| image.folder("kubernetes/usr/bin").transpose());
                Box::new(found.context("the pod holds no binaries from the source image")??)
            }
        };
        let digests = verified(&*supplier, state, request, binaries)?;
        files::remove(&state.scratch())?;
        Ok(digests)
    }
}

pub fn verified(
    supplier: &dyn Supplier,
    state: &State,
    request: &Request,
    binaries: &[Binary],
) -> Result<BTreeMap<Binary, String>> {
    let pins: Vec<_> = request.digests.iter().filter(|pin| pin.is_of(&request.target)).cloned().collect();
    fetch::all(supplier, binaries, &pins, &architecture::of_host(), state)
}
