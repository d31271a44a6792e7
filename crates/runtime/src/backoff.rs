use std::time::Duration;

/// `first`, doubled for each earlier failure in a row, up to `longest`.
pub fn backoff(first: Duration, earlier_failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(longest)
}
