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
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use run::{Outcome, Simulation};

const SEEDS: Range<u64> = 0..200;

/// Stops at the first seed that fails. Without one, returns all that befell any seed.
fn run_all(seeds: &Range<u64>) -> Result<BTreeSet<String>, u64> {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let share = || {
        let mut befell: BTreeSet<String> = BTreeSet::new();
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < failed.load(Ordering::Relaxed)
        {
            let outcome = Simulation::run(seed);
            if outcome.failure.is_some() {
                failed.fetch_min(seed, Ordering::Relaxed);
            }
            befell.extend(outcome.befell);
        }
        befell
    };
    let befell: BTreeSet<String> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed = failed.load(Ordering::Relaxed);
    if failed == seeds.end { Ok(befell) } else { Err(failed) }
}

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let asked = refit_model::asked_seeds();
    let seeds = asked.clone().unwrap_or(SEEDS);
    let befell = run_all(&seeds).unwrap_or_else(|seed| {
        let Outcome { history, failure, .. } = Simulation::run(seed);
        panic!(
            "{}\n\nseed {seed} breaks {}\nreplay it with: REFIT_SEEDS={seed}..{} cargo test -p refit-upgrade --lib simulation",
            history.join("\n"),
            failure.unwrap_or_default(),
            seed + 1
        )
    });
    println!("ran the seeds {seeds:?}; REFIT_SEEDS=FROM..TO runs others");

    let possible = (faults::Fault::ALL.iter().map(|it| format!("{it:?}")))
        .chain(requests::Fate::ALL.iter().map(|it| format!("{it:?}")))
        .chain(users::Act::ALL.iter().map(|it| format!("{it:?}")))
        .chain(plot::Trigger::ALL.iter().map(|it| format!("{it:?}")));
    let missing: Vec<_> = possible.filter(|it| !befell.contains(it)).collect();
    assert!(missing.is_empty() || asked.is_some(), "these seeds prove too little: none had {missing:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let mut histories = BTreeSet::new();
    for seed in 0..6 {
        // Each thread orders its hash maps differently.
        let run = move || thread::spawn(move || Simulation::run(seed));
        let [first, second]: [Outcome; 2] = [run(), run()].map(|thread| thread.join().unwrap());
        assert!(first == second, "seed {seed} ran in two ways");
        histories.insert(first.history);
    }
    assert_eq!(histories.len(), 6);
}
