//! Runs many seeds, and replays the first that fails.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::engine::Engine;
use crate::{Run, Scenario};

/// What every scenario must meet, or its seeds prove too little.
const FAULTS: [&str; 6] =
    ["crash", "lost Lease", "lost reply", "late request", "stalled watch", "broken watch"];

/// What one seed came to.
#[derive(PartialEq)]
pub struct Outcome {
    pub history: Vec<String>,
    /// The kinds of trouble that occurred.
    pub befell: BTreeSet<String>,
    pub failure: Option<String>,
}

/// The seeds in `REFIT_SEEDS=a..b`, if that is set. Any other value fails the test.
pub fn asked_seeds() -> Option<Range<u64>> {
    let text = std::env::var("REFIT_SEEDS").ok()?;
    let range: Option<Range<u64>> =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    let seeds = range.unwrap_or_default();
    assert!(!seeds.is_empty(), "write REFIT_SEEDS as a range of seeds, such as 0..1000");
    Some(seeds)
}

/// [`run_seeds`] for a scenario on this crate's engine.
pub fn simulate<S: Scenario>(usual: Range<u64>, expected: &[&str]) {
    run_seeds(usual, FAULTS.iter().chain(expected).map(ToString::to_string), |seed, with_history| {
        let mut run = Run::new(seed, with_history.then(Vec::new));
        let played = catch_unwind(AssertUnwindSafe(|| Engine::<S>::play(&mut run)));
        run.require(6, played.is_ok(), "it panics");
        let befell = run.tally.keys().map(ToString::to_string).collect();
        Outcome { history: run.history.unwrap_or_default(), befell, failure: run.breach }
    });
}

/// Plays `usual`, or the [asked seeds](asked_seeds). Each of `expected` must befall some usual seed.
///
/// `play` is told the seed, and whether its history will be read.
pub fn run_seeds(
    usual: Range<u64>,
    expected: impl IntoIterator<Item = String>,
    play: impl Fn(u64, bool) -> Outcome + Sync,
) {
    let asked = asked_seeds();
    let seeds = asked.clone().unwrap_or(usual);
    let (befell, failed) = until_one_fails(&seeds, |seed| play(seed, false));

    let seed = failed.unwrap_or(seeds.start);
    let replay = play(seed, true);
    assert!(replay == play(seed, true), "seed {seed} does not replay exactly");
    assert!(
        failed.is_none(),
        "{}\n\nseed {seed} breaks {}\nreplay it with: REFIT_SEEDS={seed}..{} cargo test --lib {}",
        replay.history.join("\n"),
        replay.failure.as_deref().unwrap_or("nothing when it is replayed"),
        seed + 1,
        thread::current().name().unwrap_or_default(),
    );
    println!("ran the seeds {seeds:?} (REFIT_SEEDS=a..b runs others): {befell:?}");
    let missing: Vec<_> = expected.into_iter().filter(|what| !befell.contains(what)).collect();
    assert!(missing.is_empty() || asked.is_some(), "these seeds prove too little: none had {missing:?}");
}

/// On every core. Returns all that befell any seed, and the lowest that failed.
fn until_one_fails(
    seeds: &Range<u64>,
    play: impl Fn(u64) -> Outcome + Sync,
) -> (BTreeSet<String>, Option<u64>) {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let shard = || {
        let mut befell = BTreeSet::new();
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end.load(Ordering::Relaxed)
        {
            let outcome = play(seed);
            if outcome.failure.is_some() {
                end.fetch_min(seed, Ordering::Relaxed);
            }
            befell.extend(outcome.befell);
        }
        befell
    };
    let befell = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(shard)).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    (befell, Some(end.into_inner()).filter(|&failed| failed < seeds.end))
}
