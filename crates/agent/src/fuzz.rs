//! Damaged forms of real text, for the tests of parsers.

use proptest::test_runner::TestRunner;
use refit_model::odd;

/// Gives `parse` each sample and damaged forms of it, the same ones in every run. A panic fails the test.
#[track_caller]
pub fn survives(samples: &[&str], parse: impl Fn(&str)) {
    samples.iter().copied().for_each(&parse);
    let verdict = TestRunner::new(odd::config(256)).run(&odd::text(samples), |text| {
        parse(&text);
        Ok(())
    });
    verdict.unwrap();
}
