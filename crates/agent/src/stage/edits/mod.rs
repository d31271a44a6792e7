//! Finds hand edits that kubeadm would discard, and keeps those that the user asked for.

mod cause;
mod changes;
mod file;
mod kept;
mod kubelet_config;
mod message;
mod pod;
mod record;
mod verdict;

use std::path::{Path, PathBuf};

use anyhow::Result;
use refit_protocol::{Binary, Step, Version};
use serde_json::Value;

pub use changes::{to_kubelet as changes_to_kubelet, to_manifest as changes_to_manifest};
use file::{Edit, File};
use kept::Plan;
pub use kept::{record_written, with_kept_edits};
use record::{Baseline, Record};
use verdict::{Forms, Verdict};

use super::check::Findings;
use super::forecast::{Forecast, Pods};
use crate::host::{files, manifests, version};
use crate::kubelet::Kubelet;
use crate::state::State;

/// `next` is what kubeadm writes with the user's patches. It becomes what it writes with the kept edits too.
pub fn in_manifests(
    state: &State,
    forecast: &Forecast<'_>,
    kubelet: &Kubelet,
    next: &mut Pods,
    findings: &mut Findings,
) -> Result<()> {
    let request = forecast.request;
    let unpatched = if request.kubeadm.patches.is_some() { forecast.next_pods(None)? } else { next.clone() };
    let live = forecast.respelt_pods()?;
    // A control plane's kubelet may be ahead of its static pods.
    let running = live.get(manifests::API_SERVER).and_then(pod::version);
    let mut stock = StockPods { forecast, kubelet, written: Vec::new() };

    let mut reviews = Vec::new();
    for (&component, live) in &live {
        let (Some(unpatched), Some(next)) = (unpatched.get(component), next.get(component)) else { continue };
        let own = if component == manifests::ETCD { None } else { pod::version(live) };
        let version = own.or_else(|| running.clone()).unwrap_or_else(|| request.from.clone());
        let baseline = || Ok(pod::baseline(live, stock.of(component, &version)?, next, &version));
        let releases = [live, unpatched].map(|pod| pod::tag(pod).to_owned());
        let forms = Forms { live, unpatched, next };
        reviews.push(review(File::Manifest(component), forms, releases, baseline, forecast, findings)?);
    }
    if let Some(patches) = rehearse(state, forecast, &reviews)? {
        *next = forecast.next_pods(Some(&patches))?;
    }
    for review in reviews {
        let component = review.file.target();
        review.conclude(state, &live[component], &next[component], findings)?;
    }
    Ok(())
}

/// The same for the kubelet's configuration. `shared` is the cluster's.
pub fn in_kubelet_config(
    state: &State,
    forecast: &Forecast<'_>,
    shared: &Value,
    next: &mut Value,
    findings: &mut Findings,
) -> Result<()> {
    let (file, request) = (File::KubeletConfig, forecast.request);
    let live = files::read_yaml(&file.path())?.unwrap_or_default();
    let is_patched = request.kubeadm.patches.is_some();
    let unpatched = if is_patched { forecast.next_kubelet(shared, None)? } else { next.clone() };
    let baseline = || Ok(Baseline { stock: shared.clone(), ..Baseline::default() });
    let releases = [&request.from, &request.target].map(Version::to_string);
    let forms = Forms { live: &live, unpatched: &unpatched, next };
    let review = review(file, forms, releases, baseline, forecast, findings)?;
    if let Some(patches) = rehearse(state, forecast, std::slice::from_ref(&review))? {
        *next = forecast.next_kubelet(shared, Some(&patches))?;
    }
    review.conclude(state, &live, next, findings)
}

/// Whether an earlier upgrade was told to keep any of the host's edits.
pub fn are_any_kept() -> bool {
    File::all().any(|file| !Record::load(&State::on_host(), file).kept.is_empty())
}

/// One file's verdict, until kubeadm has shown what it makes of the patch.
struct Review {
    file: File,
    /// Of the coming file, all but what will be written.
    coming: Baseline,
    current: Option<Baseline>,
    kept: Vec<Edit>,
    patch: Option<Value>,
}

/// `infer` gives a baseline to a file of which the host has no record.
fn review(
    file: File,
    forms: Forms<'_>,
    [running, coming]: [String; 2],
    infer: impl FnOnce() -> Result<Baseline>,
    forecast: &Forecast<'_>,
    findings: &mut Findings,
) -> Result<Review> {
    let (host, request) = (State::on_host(), forecast.request);
    let record = Record::load(&host, file);
    let is_superseded = cause::is_upgraded_after(file, &Record::path(&host, file));
    let recorded = record.baseline_of(file, forms.live, &running, is_superseded).cloned();
    let is_recorded = recorded.is_some();
    let baseline = match recorded {
        Some(baseline) => baseline,
        None => Baseline { release: running, ..infer()? },
    };
    let evidence = || (!is_recorded).then(|| cause::Evidence::gather(file, forecast));
    let Verdict { baseline, is_certain, configured, kept, lost } =
        verdict::judge(file, forms, baseline, &record.kept, request.kubeadm.keep_edits, evidence);

    let loss = |edits: &[Edit]| file.loss(forms.live, &baseline.stock, forms.next, &|it| edits.contains(it));
    if let Some(loss) = loss(&lost) {
        let problem = message::blocker(file, &loss, is_certain, request.kubeadm.patches.as_deref())?;
        findings.add(file.check(), [problem]);
    }
    // Where such changes are the goal, the plan lists them.
    let unasked = if request.scope == refit_protocol::Scope::VersionStays { &[][..] } else { &configured };
    message::notes(file, unasked, &kept, is_certain).for_each(|note| findings.note(note));
    let patch = loss(&kept).map(|loss| loss.patch);

    // The first control plane rewrites both ConfigMaps, which takes the evidence from the other nodes.
    // So may a user who has been told of edits; a check that tells of none leaves nothing.
    if !is_recorded && is_certain && (request.step != Step::Check || !lost.is_empty()) {
        Record { current: Some(baseline.clone()), coming: None, ..record }.save(&host, file)?;
    }
    let coming = Baseline { release: coming, stock: forms.unpatched.clone(), ..Baseline::default() };
    Ok(Review { file, coming, current: is_certain.then_some(baseline), kept, patch })
}

/// A folder with the user's patches and those that keep edits, if there are any of the latter.
fn rehearse(state: &State, forecast: &Forecast<'_>, reviews: &[Review]) -> Result<Option<PathBuf>> {
    let own: Vec<_> = reviews.iter().filter_map(|it| Some((it.file, it.patch.as_ref()?))).collect();
    kept::combine(state, forecast.request.kubeadm.patches.as_deref().map(Path::new), &own)
}

impl Review {
    /// `next` is what kubeadm will write.
    fn conclude(self, state: &State, live: &Value, next: &Value, findings: &mut Findings) -> Result<()> {
        let Self { file, coming, current, kept, patch } = self;
        let mut missing = file.edits(live, &coming.stock, next);
        missing.retain(|edit| kept.contains(edit));
        findings.add(file.check(), (!missing.is_empty()).then(|| message::not_kept(file, &missing)));
        let coming = Baseline { written: Some(next.clone()), ..coming };
        let record = Record { current, coming: Some(coming), is_written: false, kept };
        Plan { record, patch, replaces: files::sha256(&file.path()).ok() }.save(state, file)
    }
}

/// The manifests as kubeadm writes them for the versions that run. Those differ after half an upgrade.
struct StockPods<'a> {
    forecast: &'a Forecast<'a>,
    kubelet: &'a Kubelet,
    written: Vec<(Version, Pods)>,
}

impl StockPods<'_> {
    fn of(&mut self, component: &str, version: &Version) -> Result<Value> {
        if !self.written.iter().any(|(known, _)| known == version) {
            self.written.push((version.clone(), self.write(version)?));
        }
        let pods = self.written.iter().find(|(known, _)| known == version);
        Ok(pods.and_then(|(_, pods)| pods.get(component)).cloned().unwrap_or_default())
    }

    /// The new kubeadm stands in if the host's is missing, of another minor version, or too old for the
    /// configuration.
    fn write(&self, version: &Version) -> Result<Pods> {
        let is_the_author = |kubeadm: &Path| matches!(version::of_binary(Binary::Kubeadm, kubeadm), Ok(Some(own)) if own.minor() == version.minor());
        let author = self.kubelet.binaries()?.remove(&Binary::Kubeadm).filter(|path| is_the_author(path));
        match author.map(|kubeadm| self.forecast.stock_pods(Some(&kubeadm), version)) {
            Some(Ok(stock)) => Ok(stock),
            _ => self.forecast.stock_pods(None, version),
        }
    }
}
