//! The step that asks a node's source for the newest releases, since only the nodes need reach it.

use refit_api::Procedure;
use refit_protocol::{Channel, Outcome, Report, Request, Step, Version};

use super::{Host, Task, request};
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{node} cannot find {}: {}", words::newest_of(channels), cause.trim_end_matches('.'))]
pub struct Unresolved {
    pub node: String,
    pub channels: Vec<Channel>,
    pub cause: String,
}

pub fn task(id: &str, host: &Host, channels: &[Channel], procedure: &Procedure) -> Task {
    let Host { name, role, version } = host;
    let request = request(id, Step::Resolve, name, *role, version, version, procedure);
    Task {
        request: Request { channels: channels.into(), ..request },
        attempt: 0,
        pull_secrets: procedure.host.image_pull_secrets.clone(),
        owner: None,
    }
}

/// One release for each channel. A source's word is checked, since it becomes a stage.
pub fn releases(node: &str, channels: &[Channel], report: Report) -> Result<Vec<Version>, Unresolved> {
    let fits = |(channel, release): (&Channel, &Version)| {
        channel.holds(release) && release.without_package_revision().is_none()
    };
    let cause = match report.outcome {
        Outcome::Done
            if report.resolved.len() == channels.len() && channels.iter().zip(&report.resolved).all(fits) =>
        {
            return Ok(report.resolved);
        }
        Outcome::Done if report.resolved.is_empty() => "its agent named none".into(),
        Outcome::Done => {
            format!("the source names {}", words::some_of(report.resolved.iter().map(Version::to_string)))
        }
        Outcome::Untouched | Outcome::Restored | Outcome::Broken => report.message,
    };
    Err(Unresolved { node: node.into(), channels: channels.into(), cause })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::v;

    #[test]
    fn an_answer_must_fit_its_question() {
        let answer = |resolved: &[&str]| {
            let report = Report {
                resolved: resolved.iter().map(|it| v(it)).collect(),
                ..Report::new(Outcome::Done, "")
            };
            releases("cp", &[Channel::Minor(1, 32), Channel::Latest], report)
                .map_err(|error| error.to_string())
        };
        assert_eq!(answer(&["1.32.3", "1.34.3"]), Ok(vec![v("1.32.3"), v("1.34.3")]));
        assert_eq!(
            answer(&["1.33.4", "1.34.3"]).unwrap_err(),
            "cp cannot find the newest release of v1.32 and latest: the source names v1.33.4 and v1.34.3"
        );
        assert!(answer(&["1.32.3"]).is_err() && answer(&["1.32.3-1.1", "1.34.3"]).is_err());
    }
}
