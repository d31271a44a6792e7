//! Runs a scenario again and again on the same servers, each time with other trouble.

use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Client};
use refit_sandbox::{ControlPlane, wait_until};
use serde_json::Value;

use super::rig::Rig;
use super::state::{Objects, State};
use super::trouble::{Blow, Trouble};
use crate::program::Program;

pub trait Scenario {
    /// As in `--controllers`.
    const NAME: &str;
    const STAGES: &[&str];
    /// The CRD that may come and go.
    const CRD: &str;

    fn rig(&self) -> &Rig;

    fn home(&mut self) -> &mut ControlPlane;

    /// All that is removed before a run, and compared after each stage.
    fn objects(&self) -> Vec<Objects>;

    fn in_azure(&self) -> Vec<Value> {
        Vec::new()
    }

    /// Called when the last run's objects are gone. Returns Refit's further flags and its variables.
    async fn reset(&mut self) -> Result<(String, Vec<(String, String)>)>;

    /// Does what the user does.
    async fn begin(&mut self, stage: &str) -> Result<()>;

    /// One turn of the stand-ins, which fails until the stage is over. It may be cut short.
    async fn play(&mut self, stage: &str, operator: &Program) -> Result<()>;

    /// Judges the whole run.
    async fn verify(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Trial<'a, S> {
    scenario: &'a mut S,
    /// Of the run without faults: the state after each stage, and the number of writes.
    expected: Vec<State>,
    writes: usize,
}

impl<'a, S: Scenario> Trial<'a, S> {
    pub async fn begin(scenario: &'a mut S) -> Result<Self> {
        let mut trial = Self { scenario, expected: Vec::new(), writes: 0 };
        trial.endure(Trouble::NONE).await?;
        trial.writes = trial.scenario.rig().breakpoint.writes().len();
        ensure!(trial.writes > 0 && trial.expected[0].fields() > 0, "the scenario does nothing");
        Ok(trial)
    }

    pub fn writes(&self) -> usize {
        self.writes
    }

    pub async fn endure(&mut self, trouble: Trouble) -> Result<()> {
        ensure!(self.attempt(trouble).await?, "{} was spared {}", S::NAME, trouble.name);
        Ok(())
    }

    /// Returns whether the run met its trouble.
    pub async fn attempt(&mut self, trouble: Trouble) -> Result<bool> {
        let (started, refusals) = (Instant::now(), self.scenario.rig().refuse(trouble.refusals));
        let outcome = Box::pin(self.run(trouble)).await;
        let (writes, refusals) = (self.scenario.rig().breakpoint.writes(), refusals.load(Ordering::Relaxed));
        let blows = outcome.with_context(|| {
            format!("{} with {trouble:?}, after {:#?}", S::NAME, &writes[writes.len().saturating_sub(8)..])
        })?;
        let (writes, took) = (writes.len(), started.elapsed());
        eprintln!(
            "{}, {}: {writes} writes, {blows} blows, {refusals} refusals, {took:.1?}",
            S::NAME,
            trouble.name
        );
        Ok(trouble.blow.is_some() == (blows > 0) && trouble.refusals.is_empty() == (refusals == 0))
    }

    /// Returns the number of blows.
    async fn run(&mut self, trouble: Trouble) -> Result<usize> {
        let (breakpoint, mut blows) = (self.scenario.rig().breakpoint.clone(), 0);
        breakpoint.reset();
        breakpoint.stop_at(trouble.next_blow(blows, self.writes));
        let launch = clear(self.scenario).await?;
        let mut running = None;
        if trouble.blow == Some(Blow::ReinstallCrd) {
            let operator = running.insert(launch());
            operator.until_it_serves("/readyz", "200 OK").await?;
            reinstall(self.scenario.home().client(), S::CRD, operator).await?;
            blows += 1;
        }

        for (place, stage) in S::STAGES.iter().enumerate() {
            self.scenario.begin(stage).await?;
            let state = loop {
                let operator = running.get_or_insert_with(&launch);
                tokio::select! {
                    biased;
                    () = breakpoint.reached() => {}
                    state = self.finish(stage, place, operator) => break state?,
                }
                match trouble.blow {
                    Some(Blow::ExpireWatches) => {
                        ensure!(self.scenario.rig().expire_watches() > 0, "no watch")
                    }
                    Some(Blow::RestartServer) => self.scenario.home().restart_api_server().await?,
                    _ => {
                        running = None;
                        breakpoint.discard_held();
                    }
                }
                blows += 1;
                ensure!(blows <= 3 * self.writes, "its writes have no end");
                breakpoint.stop_at(trouble.next_blow(blows, self.writes));
            };
            if self.expected.len() == place {
                self.expected.push(state);
            }
        }
        self.scenario.verify().await.map(|()| blows)
    }

    /// Plays until the stage is over, Refit has nothing left to do, and all is as it was without faults.
    async fn finish(&mut self, stage: &str, place: usize, operator: &Program) -> Result<State> {
        let breakpoint = self.scenario.rig().breakpoint.clone();
        wait_until(&format!("the stage {stage:?} has ended well"), async || {
            let writes = breakpoint.writes().len();
            self.scenario.play(stage, operator).await?;
            operator.ensure_idle().await?;
            let found = State::read(&self.scenario.objects(), self.scenario.in_azure()).await?;
            operator.ensure_idle().await?;
            ensure!(breakpoint.writes().len() == writes, "Refit still writes");
            self.expected.get(place).map_or(Ok(()), |expected| found.must_equal(expected)).map(|()| found)
        })
        .await
    }
}

/// Removes the last run's objects, and returns a way to start Refit for the next.
pub async fn clear<S: Scenario>(scenario: &mut S) -> Result<impl Fn() -> Program + use<S>> {
    for objects in scenario.objects() {
        objects.remove().await?;
    }
    let ((flags, variables), kubeconfig) = (scenario.reset().await?, scenario.rig().home().to_owned());
    // A new process would wait for the Lease of the last to run out.
    let flags = format!("--controllers {} --leader-elect=false {flags}", S::NAME);
    Ok(move || Program::operator_with(&variables, &kubeconfig, &flags))
}

/// Removes a CRD, and installs it again once the operator has missed it.
pub async fn reinstall(client: Client, name: &str, operator: &Program) -> Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    let CustomResourceDefinition { metadata: ObjectMeta { labels, annotations, .. }, spec, .. } =
        definitions.get(name).await?;
    definitions.delete(name, &DeleteParams::default()).await?;
    operator.until_it_says(&format!("cannot watch {}: its CRD is not installed", spec.names.plural)).await?;
    let version = &spec.versions.iter().find(|version| version.storage).unwrap().name;
    let path = format!("/apis/{}/{version}/{}", spec.group, spec.names.plural);
    let metadata = ObjectMeta { name: Some(name.into()), labels, annotations, ..ObjectMeta::default() };
    definitions
        .create(&PostParams::default(), &CustomResourceDefinition { metadata, spec, status: None })
        .await?;
    let lists = async || client.request_text(http::Request::get(&path).body(Vec::new()).unwrap()).await;
    wait_until(&format!("{name} are served again"), lists).await.map(drop)
}
