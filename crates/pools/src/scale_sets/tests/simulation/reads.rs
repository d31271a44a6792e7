//! A poller's round, one request at a time, so that Azure can change in between.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use refit_azure::model::{Resource, ScaleSet, VirtualMachine};
use refit_azure::{Error, Kind, ResourceId};
use refit_model::Run;
use serde::Deserialize;
use serde_json::Value;

use super::{Simulation, number};
use crate::scale_sets::azure::{Ledger, PollSpec, Round, Source, Survey, census};

const PAGE: usize = 2;

pub struct Poller {
    pub ledger: Ledger,
    reading: Option<Reading>,
}

struct Reading {
    round: Round,
    set: Value,
    listed: Vec<Value>,
    pages: usize,
}

/// What was listed, and the VMs as they are for whoever then asks by ID.
struct Replies<'a>(&'a Reading, &'a BTreeMap<usize, Value>);

impl Poller {
    pub fn steered(old: Option<Self>, poll_spec: PollSpec) -> Self {
        let Some(mut poller) = old.filter(|old| old.ledger.poll_spec().target == poll_spec.target) else {
            return Self { ledger: Ledger::new(poll_spec, Duration::from_secs(5)), reading: None };
        };
        poller.ledger.steer(poll_spec);
        poller
    }

    pub fn read(&mut self, simulation: &Simulation, run: &mut Run) -> bool {
        let (world, azure) = (&simulation.world, &simulation.azure);
        let now = world.store.now;
        // At rest it reads every 30 s.
        if self.reading.is_none() && run.soon(if self.ledger.is_busy() { 70 } else { 25 }) {
            let mut round = self.ledger.begin_round(now);
            let poll = |operation| azure.admit(now, run).map(|()| azure.progress(operation));
            round.polled = round.due.iter().map(poll).collect();
            self.reading = Some(Reading { round, set: world.set.clone(), listed: Vec::new(), pages: 0 });
        }
        while let Some(reading) = &mut self.reading
            && run.soon(if now < azure.slow_until { 3 } else { 65 })
        {
            // Pages go by place, so one that follows a deletion skips a VM.
            let start = reading.pages * PAGE;
            if world.vms.values().take(start).any(|vm| reading.listed.iter().all(|it| it["id"] != vm["id"])) {
                run.note("page skips a VM", start);
            }
            reading.listed.extend(world.vms.values().skip(start).take(PAGE).cloned());
            reading.pages += 1;
            if start + PAGE >= world.vms.len() {
                let Reading { round: Round { poll_spec, last, .. }, .. } = &*reading;
                let read = || {
                    census(&Replies(reading, &world.vms), poll_spec, last.as_deref()).now_or_never().unwrap()
                };
                let survey = azure.admit(now, run).and_then(|()| read());
                let survey = survey.map(|census| Survey { sizes: Ok(world.sizes()), ..census });
                return self.ledger.end_round(self.reading.take().unwrap().round, survey, now);
            }
        }
        false
    }
}

impl Source for Replies<'_> {
    async fn get<R: Resource>(&self, id: &ResourceId) -> Result<Option<R>, Error> {
        let body = if R::KIND == Kind::ScaleSet { Some(&self.0.set) } else { self.1.get(&number(id.name())) };
        Ok(body.and_then(|body| Option::deserialize(body).unwrap()))
    }

    async fn members(&self, _: &ScaleSet) -> Result<Vec<VirtualMachine>, Error> {
        Ok(self.0.listed.iter().map(|vm| VirtualMachine::deserialize(vm).unwrap()).collect())
    }
}
