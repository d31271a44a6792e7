//! The production planners against a model world full of faults. `docs/simulations.md` says what is modelled.
//!
//! A seed decides everything, so a failure replays exactly. `REFIT_SEEDS=100..200` tries other seeds.

mod cluster_api;
mod faults;
mod hosts;
mod plot;
mod promises;
mod replica;
mod requests;
mod run;
mod users;
mod workloads;

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use refit_model::{Outcome, run_seeds};

use plot::Flaw;
use run::Simulation;

const SEEDS: Range<u64> = 0..200;

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let possible = (faults::Fault::ALL.iter().map(|it| format!("{it:?}")))
        .chain(requests::Fate::ALL.iter().map(|it| format!("{it:?}")))
        .chain(users::Act::ALL.iter().map(|it| format!("{it:?}")))
        .chain(plot::Trigger::ALL.iter().map(|it| format!("{it:?}")))
        .chain([run::NO_VERSION.to_owned()]);
    run_seeds(SEEDS, possible, |seed, _| Simulation::run(seed, Flaw::None).0);
}

/// Each once broke a promise in a way that none of the usual seeds does.
#[test]
fn the_promises_hold_in_rare_histories() {
    for seed in [637, 821, 970, 1203, 1227, 1998] {
        assert_eq!(Simulation::run(seed, Flaw::None).0.failure, None, "seed {seed}");
    }
}

#[test]
fn the_seeds_notice_a_budget_without_its_guard() {
    let failure_of = |seed| Some((seed, Simulation::run(seed, Flaw::UnconditionalAdmission).0.failure?));
    let first = SEEDS.filter_map(failure_of).find(|(_, failure)| failure.starts_with("promise 1"));
    println!("{:?}", first.expect("no seed breaks the budget"));
}

#[test]
fn a_seed_replays_exactly() {
    let mut histories = BTreeSet::new();
    for seed in 0..6 {
        // Each thread orders its hash maps differently.
        let run = move || thread::spawn(move || Simulation::run(seed, Flaw::None));
        let [first, second]: [(Outcome, String); 2] = [run(), run()].map(|thread| thread.join().unwrap());
        assert!(first == second, "seed {seed} ran in two ways");
        histories.insert(first.0.history);
    }
    assert_eq!(histories.len(), 6);
}
