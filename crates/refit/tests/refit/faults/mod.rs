//! Each controller's main scenario under faults, compared with the same scenario without them.

mod aso_pools;
mod bad_input;
mod karpenter;
mod machines;
mod rig;
mod scale_set_pools;
mod state;
mod trial;
mod trouble;
mod upgrade;

use anyhow::{Result, ensure};

use self::trial::{Scenario, Trial};
use self::trouble::Trouble;

const ALL_FAULTS: &str = "REFIT_ALL_FAULTS";

/// `also` is for the short run. The long one has every trouble, and a run for each write.
async fn endure<S: Scenario>(scenario: &mut S, also: &[Trouble]) -> Result<()> {
    let mut trial = Trial::begin(scenario).await?;
    let is_long = std::env::var_os(ALL_FAULTS).is_some();
    let mut failures = Vec::new();
    for &trouble in [Trouble::KILLED_AFTER_EACH_WRITE, Trouble::MIXED].iter().chain(if is_long {
        &Trouble::SINGLE[..]
    } else {
        also
    }) {
        failures.extend(trial.endure(trouble).await.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    if !is_long {
        refit_sandbox::skip(format_args!(
            "the run for each write and each single fault needs {ALL_FAULTS}=1"
        ));
        return Ok(());
    }

    // Runs differ by a few writes, as statuses merge or not. So each write gets several chances to come.
    let mut kills = 0;
    'writes: loop {
        for _ in 0..3 {
            if trial.attempt(Trouble::killed_after(kills + 1)).await? {
                kills += 1;
                continue 'writes;
            }
        }
        break;
    }
    eprintln!("{}: killed after each of the writes 1 to {kills}, in a run of its own", S::NAME);
    ensure!(kills >= trial.writes() * 4 / 5, "runs end after {kills} of {} writes", trial.writes());
    Ok(())
}

const COSTLY: [Trouble; 2] = [Trouble::RESTARTED_SERVER, Trouble::REINSTALLED_CRD];

#[tokio::test]
async fn upgrade() -> Result<()> {
    let mut scenario = upgrade::Rollout::start().await?;
    endure(&mut scenario, &COSTLY).await?;
    scenario.lose_the_node_updates_crd_in_the_middle_of_a_node().await
}

#[tokio::test]
async fn cluster_api_and_eks_anywhere() -> Result<()> {
    let mut machines = machines::Machines::start().await?;
    endure(&mut machines::Hooks::new(&mut machines), &[]).await?;
    endure(&mut machines::Chain(&mut machines), &[]).await?;
    bad_input::odd_machines_stall_no_other(machines.into_fleet().await?).await
}

#[tokio::test]
async fn aso_pools() -> Result<()> {
    endure(&mut aso_pools::Life::start().await?, &[]).await
}

#[tokio::test]
async fn scale_set_pools() -> Result<()> {
    endure(&mut scale_set_pools::Life::start().await?, &[]).await
}

#[tokio::test]
async fn karpenter() -> Result<()> {
    endure(&mut karpenter::Claim::start().await?, &COSTLY).await
}
