//! Runs many seeds, and replays the first that fails.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use crate::engine::Engine;
use crate::{Run, Scenario};

/// What every scenario must meet, or its seeds prove too little.
const FAULTS: [&str; 6] =
    ["crash", "lost Lease", "lost reply", "late request", "stalled watch", "broken watch"];

/// The seeds in `REFIT_SEEDS=a..b`, if that is set. Any other value fails the test.
pub fn asked_seeds() -> Option<Range<u64>> {
    let text = std::env::var("REFIT_SEEDS").ok()?;
    let range: Option<Range<u64>> =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    let seeds = range.unwrap_or_default();
    assert!(!seeds.is_empty(), "write REFIT_SEEDS as a range of seeds, such as 0..1000");
    Some(seeds)
}

/// Runs `usual`, or the seeds in `REFIT_SEEDS=a..b`. Each of `expected` must be noted in some usual seed.
pub fn simulate<S: Scenario>(usual: Range<u64>, expected: &[&str]) {
    let asked = asked_seeds();
    let seeds = asked.clone().unwrap_or(usual);

    let (mut tally, mut failures) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in seeds.clone() {
        let run = play::<S>(seed, None);
        run.tally.iter().for_each(|(what, count)| *tally.entry(*what).or_default() += count);
        failures.extend(run.breach.map(|breach| (seed, breach)));
    }
    println!("seeds {seeds:?} (REFIT_SEEDS=a..b runs others): {tally:?}");

    let replay = |seed| play::<S>(seed, Some(Vec::new())).history.unwrap_or_default();
    let first = failures.first().map_or(seeds.start, |(seed, _)| *seed);
    let history = replay(first);
    assert!(history == replay(first), "seed {first} does not replay exactly");
    let listed: Vec<_> =
        failures.iter().map(|(seed, breach)| format!("seed {seed} breaks {breach}")).collect();
    assert!(
        failures.is_empty(),
        "the history of seed {first}:\n{}\n\n{}\n\nreplay it with: REFIT_SEEDS={first}..{} cargo test --lib {}",
        history.join("\n"),
        listed.join("\n"),
        first + 1,
        thread::current().name().unwrap_or_default(),
    );
    for what in FAULTS.iter().chain(expected).filter(|_| asked.is_none()) {
        assert!(tally.contains_key(what), "no seed had {what:?}, so these prove too little");
    }
}

fn play<S: Scenario>(seed: u64, history: Option<Vec<String>>) -> Run {
    let mut run = Run::new(seed, history);
    let outcome = catch_unwind(AssertUnwindSafe(|| Engine::<S>::play(&mut run)));
    run.require(6, outcome.is_ok(), "it panics");
    run
}
