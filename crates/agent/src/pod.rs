//! The way from the agent's container onto the host, and the report's way back.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use refit_protocol::{
    IMAGE_SOURCE_PATH, Outcome, REPORT_PATH, REQUEST_VARIABLE, Report, Request, Source, Step,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::failure::Failure;
use crate::stage::Folder;
use crate::state::State;
use crate::{log, step};

pub fn run() -> Result<Outcome> {
    // Opened first: on the host, the container's paths are gone.
    let mut report_file = File::create(REPORT_PATH).with_context(|| format!("cannot open {REPORT_PATH}"))?;
    let text = std::env::var(REQUEST_VARIABLE).with_context(|| format!("cannot read {REQUEST_VARIABLE}"));
    let report = match text {
        Ok(text) => answer(&text).unwrap_or_else(|error| without_journal(&text, error)),
        Err(error) => without_journal("", error),
    };
    log(format_args!("{:?}: {}", report.outcome, report.message));
    report_file.write_all(report.encode().as_bytes()).context("cannot write the report")?;
    Ok(report.outcome)
}

/// This pod did nothing, but the host unit may be at work for an earlier one.
fn without_journal(request: &str, error: anyhow::Error) -> Report {
    Failure::from(error).report(Request::step_of(request).map_or(Outcome::Broken, Step::unknown_outcome))
}

fn answer(text: &str) -> Result<Report> {
    let request = Request::decode(text).context("cannot read the request")?;
    log(format_args!("{}: {} from {} to {}", request.node, request.step, request.from, request.target));
    let image = match request.source {
        Source::Image(_) => Folder::open(IMAGE_SOURCE_PATH, request.source.to_string()).ok(),
        Source::Mirror(_) | Source::Folder(_) => None,
    };
    enter_host().context("cannot enter the host; the agent's pod must be privileged, root and hostPID")?;
    Ok(step::answer(&State::on_host(), &request, image.as_ref()))
}

/// The kernel allows this only while the process has one thread.
fn enter_host() -> Result<()> {
    for (name, kind) in [
        ("net", LinkNameSpaceType::Network),
        ("uts", LinkNameSpaceType::HostNameAndNISDomainName),
        ("ipc", LinkNameSpaceType::InterProcessCommunication),
        ("mnt", LinkNameSpaceType::Mount),
    ] {
        let path = format!("/proc/1/ns/{name}");
        let namespace = File::open(&path).context(path.clone())?;
        move_into_link_name_space(namespace.as_fd(), Some(kind)).context(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_never_saw_the_journal_vouches_only_for_steps_that_change_nothing() {
        for (request, expected) in [
            (r#"{"protocol":99,"step":"check"}"#, Outcome::Untouched),
            (r#"{"protocol":99,"step":"stage"}"#, Outcome::Untouched),
            (r#"{"protocol":99,"step":"apply"}"#, Outcome::Broken),
            (r#"{"protocol":3,"step":"control-plane"}"#, Outcome::Broken),
            (r#"{"protocol":99,"step":"of-a-later-release"}"#, Outcome::Broken),
            ("", Outcome::Broken),
        ] {
            assert_eq!(without_journal(request, answer(request).unwrap_err()).outcome, expected, "{request}");
        }
    }
}
