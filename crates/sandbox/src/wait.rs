use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// Generous, because tests share few cores with many API servers.
const DEADLINE: Duration = Duration::from_mins(2);
const INTERVAL: Duration = Duration::from_millis(50);

/// What one look at a condition found: `bool`, `Option<T>`, or a `Result` whose error says what is missing.
pub trait Observation {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Observation for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Observation for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "it did not hold".to_owned())
    }
}

impl<T, E: Display> Observation for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:#}"))
    }
}

/// Looks until `condition` holds, for two minutes at most. The error repeats the last observation.
pub async fn wait_until<O: Observation>(what: &str, condition: impl AsyncFnMut() -> O) -> Result<O::Value> {
    wait_at_most(DEADLINE, what, condition).await
}

pub async fn wait_at_most<O: Observation>(
    deadline: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> O,
) -> Result<O::Value> {
    let mut last = "it never returned".to_owned();
    let looking = async {
        loop {
            match condition().await.into_result() {
                Ok(value) => return value,
                Err(seen) => last = seen,
            }
            sleep(INTERVAL).await;
        }
    };
    let found = timeout(deadline, looking).await;
    found.map_err(|_| anyhow!("waited {deadline:?} until {what}; at the last look: {last}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_names_the_condition_and_what_was_seen() {
        let error =
            wait_at_most(Duration::ZERO, "w1 is Ready", async || Err::<(), _>("it is NotReady")).await;
        assert_eq!(
            error.unwrap_err().to_string(),
            "waited 0ns until w1 is Ready; at the last look: it is NotReady"
        );
    }
}
