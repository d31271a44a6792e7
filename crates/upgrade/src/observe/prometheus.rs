//! Asks Prometheus the gates' queries and remembers the answers, which no watch would show.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use refit_protocol::{printable, shortened};
use reqwest::Url;
use serde::Deserialize;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 4 << 20;
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(5);

/// What all of one NodeUpdate's queries last said.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub at: Timestamp,
    /// The first that did not pass, and why.
    pub unmet: Option<String>,
    /// The first that got no verdict at all, and why.
    pub unanswered: Option<String>,
}

/// The server that the operator's flags name.
pub struct Prometheus {
    endpoint: Url,
    token_file: Option<PathBuf>,
    http: reqwest::Client,
    /// By NodeUpdate UID.
    readings: Mutex<HashMap<String, Reading>>,
}

impl Prometheus {
    /// `token_file` is read for each request, since such tokens rotate.
    pub fn new(url: &str, token_file: Option<PathBuf>) -> Result<Self, String> {
        let form = "give a URL such as http://prometheus.monitoring:9090";
        let mut url =
            Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(form)?;
        url.path_segments_mut().map_err(|()| form)?.pop_if_empty().extend(["api", "v1", "query"]);
        let http = reqwest::Client::builder()
            // A redirect could lead the token anywhere.
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT)
            .build()
            .map_err(cause_of)?;
        Ok(Self { endpoint: url, token_file, http, readings: Mutex::default() })
    }

    pub(crate) fn reading(&self, update_uid: &str) -> Option<Reading> {
        self.readings().get(update_uid).cloned()
    }

    pub(crate) async fn ask(&self, update_uid: &str, queries: &[String]) {
        let reading = self.read(queries).await;
        let mut readings = self.readings();
        readings.retain(|_, earlier| reading.at.duration_since(earlier.at) < REMEMBERED_FOR);
        readings.insert(update_uid.to_owned(), reading);
    }

    /// A server that cannot be read is an answer, not a failure.
    pub async fn read(&self, queries: &[String]) -> Reading {
        let verdicts = join_all(queries.iter().map(|query| async move {
            let verdict = self.answer(query).await.and_then(|body| values_of(&body)).map(|it| judge(&it));
            let is_answered = verdict.is_ok();
            let why = verdict.flatten().err()?;
            let text = printable(&format!("the query `{}` {}", shortened(query, 200), shortened(&why, 300)));
            Some((is_answered, text))
        }));
        let failed: Vec<_> = verdicts.await.into_iter().flatten().collect();
        Reading {
            at: refit_runtime::clock::now(),
            unmet: failed.first().map(|it| it.1.clone()),
            unanswered: failed.into_iter().find(|it| !it.0).map(|it| it.1),
        }
    }

    async fn answer(&self, query: &str) -> Result<Vec<u8>, String> {
        let unread = |error| format!("cannot be read: {}", cause_of(error));
        let mut request = self.http.post(self.endpoint.clone()).form(&[("query", query)]);
        if let Some(path) = &self.token_file {
            let token = tokio::fs::read_to_string(path).await;
            let token = token.map_err(|error| format!("cannot be read: {}: {error}", path.display()))?;
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await.map_err(unread)?;
        // With these two, Prometheus explains what is wrong with the query.
        if !response.status().is_success() && !matches!(response.status().as_u16(), 400 | 422) {
            return Err(format!("cannot be read: the server answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unread)? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_ANSWER {
                return Err("returns more than 4 MiB; aggregate it".into());
            }
        }
        Ok(body)
    }

    fn readings(&self) -> MutexGuard<'_, HashMap<String, Reading>> {
        self.readings.lock()
    }
}

/// Without the URL, which may hold a password.
pub(crate) fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Point),
    Vector(Vec<Sample>),
}

#[derive(Deserialize)]
struct Sample {
    value: Point,
}

/// A time and a value.
type Point = (f64, String);

fn values_of(body: &[u8]) -> Result<Vec<String>, String> {
    Ok(match serde_json::from_slice(body) {
        Ok(Answer::Success { data: Data::Scalar((_, value)) }) => vec![value],
        Ok(Answer::Success { data: Data::Vector(samples) }) => {
            samples.into_iter().map(|it| it.value.1).collect()
        }
        Ok(Answer::Error { error }) => return Err(format!("is refused: {error}")),
        Err(_) => return Err("cannot be read: the answer is not an instant vector or a scalar".into()),
    })
}

fn judge(values: &[String]) -> Result<(), String> {
    let fails = |value: &&String| !value.parse::<f64>().is_ok_and(|number| number.abs() > 0.0);
    match values.iter().find(fails) {
        None if values.is_empty() => Err("returns nothing".into()),
        None => Ok(()),
        Some(value) => Err(format!("returns {value}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::fuzz;

    fn judge(body: &[u8]) -> Result<(), String> {
        super::judge(&values_of(body)?)
    }

    #[test]
    fn only_samples_that_are_all_true_pass() {
        let of = |kind, result| json!({"status": "success", "data": {"resultType": kind, "result": result}});
        let vector =
            |values: &[&str]| of("vector", values.iter().map(|it| json!({"value": [1, it]})).collect());
        for (answer, verdict) in [
            (vector(&["1", "-0.5", "+Inf"]), Ok(())),
            (of("scalar", json!([1, "1"])), Ok(())),
            (vector(&[]), Err("returns nothing")),
            (vector(&["1", "0"]), Err("returns 0")),
            (vector(&["NaN"]), Err("returns NaN")),
            (json!({"status": "error", "error": "parse error"}), Err("is refused: parse error")),
            (of("matrix", json!([])), Err("cannot be read: the answer is not an instant vector or a scalar")),
        ] {
            assert_eq!(judge(answer.to_string().as_bytes()), verdict.map_err(String::from));
        }
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn no_damage_turns_a_failing_answer_into_a_passing_one(
            answer in refit_model::odd::json(json!({"status": "success", "data": {"resultType": "vector",
                "result": [{"metric": {"a": "b"}, "value": [1, "1"]}, {"value": [1, "0"]}]}})),
            cut in 0..3_usize,
        ) {
            let body = answer.to_string().into_bytes();
            let is_number = answer["data"]["result"][1]["value"][1].as_str().is_some_and(|it| it.parse::<u64>().is_ok_and(|it| it > 0));
            prop_assert!(is_number || judge(&body[..body.len().saturating_sub(cut)]).is_err());
        }
    }
}
