//! Asks etcd's members how they are, for [`rules`] to judge.

mod rules;

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use refit_protocol::{Request, Step, Version, releases};
use serde::Deserialize;
use serde_json::Value;

use rules::Member;

use super::check::{Check, Findings};
use crate::host::{etcd, manifests};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Enough for a member that is only restarting, as after the previous control plane's turn.
const PATIENCE: Duration = Duration::from_mins(1);
/// A person is waiting for the plan.
const PATIENCE_OF_A_CHECK: Duration = Duration::from_secs(5);

/// `coming` is the image that this host's member is about to get, if any.
pub fn check(request: &Request, coming: Option<&str>, findings: &mut Findings) {
    let patience = match request.step {
        _ if Check::EtcdQuorum.is_ignored(&request.ignore_preflight_errors) => Duration::ZERO,
        Step::Check => PATIENCE_OF_A_CHECK,
        _ => PATIENCE,
    };
    let needs_all =
        coming.is_some() && findings.slow_way.is_some() && releases::needs_every_etcd_member(&request.target);
    let (started, coming) = (Instant::now(), coming.and_then(Version::of_image));
    let (members, problem) = loop {
        let (members, problem) = look().unwrap_or_else(|error| (Vec::new(), Some(format!("{error:#}"))));
        let for_kubeadm =
            if needs_all { rules::absent_member_problem(&members, &request.target) } else { None };
        let problem = problem.or(for_kubeadm);
        let unknown = coming.as_ref().and_then(|coming| rules::unknown_version(&members, coming));
        if (problem.is_none() && unknown.is_none()) || started.elapsed() >= patience {
            break (members, problem);
        }
        sleep(Duration::from_secs(2));
    };
    findings.add(Check::EtcdQuorum, problem);
    findings.add(
        Check::EtcdVersion,
        coming.and_then(|coming| rules::version_problem(&members, &coming, &request.target)),
    );
}

/// For a later stage, before which the route brings the members to the floor.
pub fn check_ahead(request: &Request, coming: Option<&str>, findings: &mut Findings) {
    let problem =
        coming.and_then(Version::of_image).and_then(|coming| rules::flags_problem(&coming, &request.target));
    findings.add(Check::EtcdVersion, problem);
}

/// Whether this host's member is the only one.
pub fn is_alone() -> Result<bool> {
    Ok(members(&etcd::client(ANSWER_TIMEOUT)?, &etcd::own_url()?)?.len() == 1)
}

/// The members of a local etcd, and what forbids starting this host.
fn look() -> Result<(Vec<Member>, Option<String>)> {
    let client = etcd::client(ANSWER_TIMEOUT)?;
    if manifests::exists(manifests::ETCD) {
        let url = etcd::own_url()?;
        let members = members(&client, &url)
            .with_context(|| format!("this node's etcd member does not answer at {url}; repair it first"))?;
        let problem = rules::quorum_problem(&members);
        return Ok((members, problem));
    }
    // The upgrade takes no member down, so it is enough that etcd has its quorum now.
    let answers = etcd::urls()?.into_iter().map(|url| health(&client, &url).context(url));
    Ok((Vec::new(), rules::external_problem(answers)))
}

#[derive(Deserialize)]
struct Listing {
    header: Header,
    members: Vec<Listed>,
}

#[derive(Deserialize)]
struct Header {
    member_id: String,
}

/// A member that was added and never started has neither a name nor client URLs.
#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    name: Option<String>,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

fn members(client: &ureq::Agent, own_url: &str) -> Result<Vec<Member>> {
    let response = client.post(format!("{own_url}/v3/cluster/member/list")).send("{}")?;
    let listing: Listing = serde_json::from_str(&response.into_body().read_to_string()?)?;
    let ask = |listed: &Listed| {
        let url = listed.client_urls.iter().find(|url| health(client, url).is_ok());
        Member {
            name: listed.name.clone().unwrap_or_else(|| format!("the unstarted member {}", listed.id)),
            is_own: listed.id == listing.header.member_id,
            votes: !listed.is_learner,
            is_healthy: url.is_some(),
            version: url.and_then(|url| version(client, url)),
        }
    };
    // At once, so that the answers describe one moment even if some time out.
    thread::scope(|scope| {
        let asked: Vec<_> = listing.members.iter().map(|listed| scope.spawn(|| ask(listed))).collect();
        asked.into_iter().map(|member| member.join().ok().context("a member could not be asked")).collect()
    })
}

/// Healthy means that the member has a leader, can read through it and has no alarm.
fn health(client: &ureq::Agent, url: &str) -> Result<()> {
    if get(client, url, "health")?["health"] != "true" {
        bail!("it is not healthy");
    }
    Ok(())
}

fn version(client: &ureq::Agent, url: &str) -> Option<Version> {
    get(client, url, "version").ok()?["etcdserver"].as_str()?.parse().ok()
}

fn get(client: &ureq::Agent, url: &str, path: &str) -> Result<Value> {
    let response = client.get(format!("{}/{path}", url.trim_end_matches('/'))).call()?;
    Ok(serde_json::from_str(&response.into_body().read_to_string()?)?)
}
