//! Refit on a machine whose clock is wrong, or that sleeps.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use refit_api::{NodePhase, names};
use refit_sandbox::{BarePod, Controllers, Fault, User};
use rustix::process::Signal;

use crate::bed::{Bed, until_phase};
use crate::program::{IMAGE, Program};

const HOUR: i64 = 3600;

/// The wall clock of the programs that it starts.
struct Clock {
    library: PathBuf,
    error: PathBuf,
}

impl Clock {
    fn wrong_by(bed: &Bed, seconds: i64) -> Result<Self> {
        let folder = bed.plane.folder();
        let clock = Self { library: folder.join("wrong_clock.so"), error: folder.join("clock-error") };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/refit/wrong_clock.c");
        let built =
            Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&clock.library).status()?;
        ensure!(built.success(), "cc {built}");
        clock.set_error(seconds)?;
        Ok(clock)
    }

    fn set_error(&self, seconds: i64) -> Result<()> {
        Ok(fs::write(&self.error, seconds.to_ne_bytes())?)
    }

    fn refit(&self, bed: &Bed, arguments: &str) -> Program {
        let variables = [("LD_PRELOAD", &self.library), ("CLOCK_ERROR", &self.error)];
        let variables = variables.map(|(name, path)| (name.to_owned(), path.display().to_string()));
        Program::with(&variables, &bed.plane.kubeconfig(User::Refit), arguments)
    }

    fn upgrade(&self, bed: &Bed) -> Program {
        self.refit(bed, &format!("upgrade --to {} {IMAGE} --yes", bed.plane.new_version()))
    }
}

async fn upgrades_in_the_servers_time(error: i64) -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    BarePod::new("shop", "w1").controlled_by("ReplicaSet").create(&bed.plane.client()).await?;
    let started = Timestamp::now() - SignedDuration::from_secs(2);
    Clock::wrong_by(&bed, error)?.upgrade(&bed).ends_with(0).await?;
    let meanwhile = started..=Timestamp::now();

    assert_eq!(bed.old_nodes().await?, [""; 0]);
    let lease = Api::<Lease>::namespaced(bed.plane.client(), "refit-system").get(names::LEASE).await?;
    let renewed = lease.spec.and_then(|spec| spec.renew_time).context("the Lease was never renewed")?;
    assert!(meanwhile.contains(&renewed.0), "{renewed:?} is not in {meanwhile:?}");
    let update = until_phase(&bed.plane, "w1", NodePhase::Succeeded).await?;
    let history = update.status.context("it has no status")?.history;
    assert!(
        !history.is_empty() && history.iter().all(|entry| meanwhile.contains(&entry.at.0)),
        "{history:?}"
    );
    bed.promises.verify().await
}

#[tokio::test]
async fn a_clock_that_is_an_hour_ahead_times_nothing_out() -> Result<()> {
    upgrades_in_the_servers_time(HOUR).await
}

#[tokio::test]
async fn a_clock_that_is_an_hour_behind_skips_nothing() -> Result<()> {
    upgrades_in_the_servers_time(-HOUR).await
}

/// A suspend shows as a wall clock that has gained on the monotonic one.
#[tokio::test]
async fn after_a_suspend_nodes_are_listed_afresh_before_any_is_written() -> Result<()> {
    let bed = Bed::start(Controllers::None, &["w1", "w2"], 1).await?;
    bed.simulate("w1", &[Fault::HoldApply]).await?;
    let clock = Clock::wrong_by(&bed, 0)?;
    let upgrade = clock.upgrade(&bed);
    until_phase(&bed.plane, "w1", NodePhase::Applying).await?;

    upgrade.signal(Signal::STOP);
    bed.simulate("w1", &[]).await?;
    clock.set_error(HOUR)?;
    let log = bed.plane.request_log(User::Refit).from_now()?;
    upgrade.signal(Signal::CONT);
    upgrade.ends_with(0).await?;

    let requests = log.requests()?;
    let first = requests.iter().find(|it| it.resource == "nodes" && (it.verb == "list" || it.is_write()));
    assert_eq!(first.map(|request| request.verb.as_str()), Some("list"));
    assert_eq!(bed.old_nodes().await?, [""; 0]);
    bed.promises.verify().await
}
