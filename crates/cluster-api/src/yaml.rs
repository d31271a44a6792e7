//! Reading YAML that others wrote.

use serde_saphyr::Options;

/// Aliases let a few lines stand for millions of values, and reading them would hold up every watch.
const MOST_VALUES: usize = 10_000;

pub fn yaml_limits() -> Options {
    serde_saphyr::options! { budget: serde_saphyr::budget! { max_nodes: MOST_VALUES }, with_snippet: false }
}
