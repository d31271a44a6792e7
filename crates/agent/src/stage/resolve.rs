//! Asks the host's source for the newest release of each channel.

use anyhow::{Context, Result, bail};
use refit_protocol::{Channel, Outcome, Report, Request, Source, Version};

use super::check::Findings;
use super::mirror::{Layout, Mirror};
use super::packages::{self, Owners};
use crate::failure::Failure;
use crate::host::{architecture, files};
use crate::kubelet::Kubelet;
use crate::network::Route;
use crate::packages::Shop;
use crate::state::State;

const BY_HAND: &str = "name each release, with --to and --via";

pub fn answer(state: &State, request: &Request) -> Report {
    match resolve(&State { root: state.check() }, request) {
        Ok(resolved) => {
            Report { resolved, ..Report::new(Outcome::Done, "the source has named its releases") }
        }
        Err(error) => Failure::from(error).and(BY_HAND).report(Outcome::Untouched),
    }
}

fn resolve(scratch: &State, request: &Request) -> Result<Vec<Version>> {
    let route = Route::of(&request.host.network)?;
    // Whether the packages are held is for the host's checks to say.
    let owners = packages::choose(request, &Kubelet::inspect()?.binaries()?, &mut Findings::ignoring(&[]))?;
    if let Some(owners) = owners {
        let _lock = scratch.lock()?;
        let mut shop = Shop::new(&scratch.scratch(), &route)?;
        let newest = |&channel| in_packages(&owners, &mut shop, channel, &request.from);
        let resolved = request.channels.iter().map(newest).collect();
        return files::remove(&scratch.staging()).and(resolved);
    }
    let Source::Mirror(url) = &request.source else { bail!("{} cannot list its releases", request.source) };
    let mirror =
        Mirror::new(url, Layout::Binaries, &request.target, &architecture::of_host(), route.http_settings()?);
    request.channels.iter().map(|&channel| mirror.newest(channel)).collect()
}

/// Each minor version has a repository of its own, and none names the latest.
fn in_packages(owners: &Owners, shop: &mut Shop, channel: Channel, running: &Version) -> Result<Version> {
    let (major, minors) = match channel {
        Channel::Minor(major, minor) => (major, minor..=minor),
        Channel::Latest => (running.major(), running.minor()..=u64::MAX),
    };
    let mut newest = None;
    for minor in minors {
        match owners.newest_release(shop, &Version::new(major, minor, 0))? {
            Some(found) => newest = Some(found),
            // The running one may have left the repositories.
            None if minor == running.minor() => {}
            None => break,
        }
    }
    newest.with_context(|| {
        format!("the node's package repositories have no release for {channel}{}", shop.excuse())
    })
}
