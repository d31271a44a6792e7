//! How a planner uses what has no watch: it consults a [`Reading`], and asks for one that is missing or old.

use std::time::Duration;

use jiff::Timestamp;
use refit_azure::Reason;
use refit_protocol::{printable, shortened};

const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: Reason,
    pub text: String,
}

impl From<refit_azure::Error> for Failure {
    fn from(error: refit_azure::Error) -> Self {
        Self { reason: error.reason(), text: error.to_string() }
    }
}

/// The outcome of the last read of one thing.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading<T> {
    pub value: Result<T, Failure>,
    pub at: Timestamp,
    /// How many reads in a row have failed.
    pub failures: u32,
}

impl<T> Reading<T> {
    pub fn new(value: T, at: Timestamp) -> Self {
        Self { value: Ok(value), at, failures: 0 }
    }

    pub fn after(previous: Option<&Self>, value: Result<T, Failure>, at: Timestamp) -> Self {
        let earlier = previous.map_or(0, |previous| previous.failures);
        Self { failures: if value.is_ok() { 0 } else { earlier.saturating_add(1) }, value, at }
    }
}

/// Doubles with each failure in a row.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    refit_runtime::backoff(FIRST_RETRY, failures.saturating_sub(1), longest)
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

#[derive(Debug, PartialEq)]
pub enum Miss {
    /// It has been asked for, and the answer will bring another reconcile.
    Pending,
    Failed(Failure),
}

/// Something that a person should know, and that no condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: &'static str,
    pub text: String,
    pub is_problem: bool,
}

/// What a planner wants besides effects.
#[derive(Debug)]
pub struct Agenda<Q> {
    pub now: Timestamp,
    pub questions: Vec<Q>,
    pub findings: Vec<Finding>,
    pub wake_at: Option<Timestamp>,
    /// The planner lacked an answer, so its findings are not all there is to find.
    pub pending: bool,
    longest_retry: Duration,
}

impl<Q> Agenda<Q> {
    pub fn new(now: Timestamp, longest_retry: Duration) -> Self {
        Self {
            now,
            questions: Vec::new(),
            findings: Vec::new(),
            wake_at: None,
            pending: false,
            longest_retry,
        }
    }

    /// The reading's value if it is younger than `max_age`. A failure stands until a retry ends.
    pub fn consult<'a, T>(
        &mut self,
        question: Q,
        reading: Option<&'a Reading<T>>,
        max_age: Duration,
    ) -> Result<&'a T, Miss> {
        let due = reading.map_or(self.now, |reading| match reading.value {
            Ok(_) => later(reading.at, max_age),
            Err(_) => later(reading.at, backoff(reading.failures, self.longest_retry)),
        });
        if due <= self.now {
            self.questions.push(question);
        } else {
            self.wake_by(due);
        }
        match reading.map(|reading| &reading.value) {
            Some(Err(failure)) => Err(Miss::Failed(failure.clone())),
            Some(Ok(value)) if due > self.now => Ok(value),
            _ => {
                self.pending = true;
                Err(Miss::Pending)
            }
        }
    }

    pub fn wake_by(&mut self, time: Timestamp) {
        if time < self.wake_at.unwrap_or(Timestamp::MAX) {
            self.wake_at = Some(time);
        }
    }

    pub fn problem(&mut self, reason: &'static str, text: impl AsRef<str>) {
        let text = printable(&shortened(text.as_ref(), 3000));
        self.findings.push(Finding { reason, text, is_problem: true });
    }

    /// Reports a failed read of `what`.
    pub fn missed(&mut self, what: &str, miss: Miss) {
        if let Miss::Failed(failure) = miss {
            self.problem("ReadFailed", format!("cannot read {what}: {}", failure.text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, failure};

    const MINUTE: Duration = Duration::from_mins(1);

    /// The answer, whether a read was asked for, and the next wake-up.
    fn consult(reading: Option<&Reading<u8>>, second: i64) -> (Result<u8, Miss>, bool, Option<Timestamp>) {
        let mut agenda = Agenda::new(at(second), MINUTE);
        let answer = agenda.consult((), reading, MINUTE).copied();
        assert_eq!(agenda.pending, answer == Err(Miss::Pending));
        (answer, !agenda.questions.is_empty(), agenda.wake_at)
    }

    #[test]
    fn an_old_reading_is_as_good_as_none() {
        let reading = Reading::new(7, at(0));
        assert_eq!(consult(Some(&reading), 59), (Ok(7), false, Some(at(60))));
        assert_eq!(consult(Some(&reading), 60), (Err(Miss::Pending), true, None));
        assert_eq!(consult(None, 0), (Err(Miss::Pending), true, None));
    }

    #[test]
    fn throttling_is_the_same_finding_at_every_retry() {
        let findings = [40, 7].map(|seconds| {
            let throttled = refit_azure::Error::Throttled { retry_after: Duration::from_secs(seconds) };
            let mut agenda = Agenda::<()>::new(at(0), MINUTE);
            agenda.missed("the VM", Miss::Failed(throttled.into()));
            agenda.findings
        });
        assert_eq!(findings[0], findings[1]);
        assert_eq!(findings[0][0].text, "cannot read the VM: Azure is throttling requests");
    }

    #[test]
    fn a_failure_is_retried_ever_more_slowly_and_stands_meanwhile() {
        let failed = || Err(Miss::Failed(failure(Reason::Other)));
        let mut last = None;
        for wait in [1, 2, 4, 8, 16, 32, 60, 60] {
            last = Some(Reading::after(last.as_ref(), Err(failure(Reason::Other)), at(0)));
            assert_eq!(consult(last.as_ref(), 0), (failed(), false, Some(at(wait))));
            assert_eq!(consult(last.as_ref(), wait), (failed(), true, None));
        }
        assert_eq!(Reading::after(last.as_ref(), Ok(7), at(0)).failures, 0);
    }
}
