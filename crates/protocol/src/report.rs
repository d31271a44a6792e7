use serde::{Deserialize, Serialize};

use crate::{DecodeError, Due, Version, printable, shortened};

/// The kubelet gives each of a pod's containers an equal share of 12 KiB, and at most this.
const TERMINATION_MESSAGE_BYTES: usize = 4096;

/// Room for a patch after the cause and the fix.
const FINDING_BYTES: usize = 1600;
/// Room for the cause and the fix.
const SHORT_FINDING_BYTES: usize = 600;

/// kubeadm names seven, and these must fit beside the longest message.
const MOST_IMAGES: usize = 8;

/// More minor versions than kubeadm has had since it stores its configuration as Refit reads it.
const MOST_CHANNELS: usize = 24;

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub outcome: Outcome,
    /// One sentence. For a failure: the cause and the fix.
    pub message: String,
    /// The preflight checks that failed and were not ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The last error lines of the kubelet or kubeadm, oldest first. For a step that is done: its warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    /// From a control plane's checks: the images that the target's kubeadm names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// From a control plane's checks: the same for each of the request's later releases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<LaterRelease>,
    /// From a control plane's checks: why kubeadm will restart the static pods one by one, if it will.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slow_way: Option<String>,
    /// From [`crate::Step::Resolve`]: the newest release of each channel, in the request's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolved: Vec<Version>,
    /// From the checks of a request for maintenance: what the host needs. From [`crate::Step::UpdateOs`]: whether
    /// it now needs a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Box<Due>>,
    /// The path of the etcd snapshot that this step took, however it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaterRelease {
    pub version: Version,
    pub images: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Done,
    /// The step failed before it changed anything that runs.
    Untouched,
    /// The step failed, and the host runs its old version again.
    Restored,
    /// The step failed and could not be undone: a person must look.
    Broken,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// What `--ignore-preflight-errors` accepts.
    pub check: String,
    pub message: String,
}

impl Report {
    /// A longer message loses its end.
    pub const MESSAGE_BYTES: usize = 1000;

    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            message: message.into(),
            findings: Vec::new(),
            log: Vec::new(),
            images: Vec::new(),
            later: Vec::new(),
            slow_way: None,
            resolved: Vec::new(),
            due: None,
            snapshot: None,
        }
    }

    /// JSON that fits a termination message, since the kubelet would cut a longer one into nonsense.
    /// What is due gives its details first, then the last releases' images, then the oldest lines, the ends of long findings and the last
    /// findings.
    pub fn encode(&self) -> String {
        let mut report = self.clone().tidied();
        let (message, all) = (report.message.clone(), report.findings.len());
        loop {
            let text = crate::encode(&report);
            if text.len() <= TERMINATION_MESSAGE_BYTES {
                return text;
            }
            if report.due.as_deref_mut().is_some_and(Due::shrink) {
                continue;
            }
            let longest = report.findings.iter_mut().max_by_key(|finding| finding.message.len());
            if !report.later.is_empty() {
                report.later.pop();
            } else if !report.log.is_empty() {
                report.log.remove(0);
            } else if let Some(finding) = longest.filter(|it| it.message.len() > SHORT_FINDING_BYTES) {
                finding.message = shortened(&finding.message, SHORT_FINDING_BYTES);
            } else {
                report.findings.pop();
                let rest = all - report.findings.len();
                report.message = format!("{message} ({rest} more findings will show once these are gone)");
            }
        }
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        if text.len() > TERMINATION_MESSAGE_BYTES {
            let cause = format!("it has more than {TERMINATION_MESSAGE_BYTES} bytes");
            return Err(DecodeError::Malformed(serde::de::Error::custom(cause)));
        }
        crate::decode(text).map(Self::tidied)
    }

    fn tidied(mut self) -> Self {
        let tidy = |text: &mut String, bytes| *text = shortened(printable(text).trim(), bytes);
        tidy(&mut self.message, Self::MESSAGE_BYTES);
        for finding in &mut self.findings {
            tidy(&mut finding.check, 64);
            tidy(&mut finding.message, FINDING_BYTES);
        }
        for images in self.later.iter_mut().map(|later| &mut later.images).chain([&mut self.images]) {
            images.truncate(MOST_IMAGES);
            images.retain(|image| {
                image.len() <= 200
                    && image.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
            });
        }
        if let Some(due) = &mut self.due {
            due.tidy();
        }
        self.resolved.truncate(MOST_CHANNELS);
        if let Some(reason) = &mut self.slow_way {
            tidy(reason, 120);
        }
        if let Some(path) = &mut self.snapshot {
            tidy(path, 128);
        }
        for line in &mut self.log {
            tidy(line, 500);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_report_keeps_its_newest_lines() {
        let mut report = Report::new(Outcome::Restored, "\"".repeat(9000));
        report.log = (0..200).map(|line| format!("{line} {}", "x".repeat(100))).collect();
        let text = report.encode();
        assert!(text.len() <= TERMINATION_MESSAGE_BYTES);
        let read = Report::decode(&text).unwrap();
        assert_eq!((read.outcome, read.log.last()), (Outcome::Restored, report.log.last()));
    }

    #[test]
    fn findings_are_shortened_before_any_is_dropped_and_dropped_ones_are_counted() {
        let sent = |count| {
            let findings = vec![Finding { check: "Edits".into(), message: "x".repeat(1500) }; count];
            Report::decode(&Report { findings, ..Report::new(Outcome::Untouched, "no") }.encode()).unwrap()
        };
        let lengths = |count| sent(count).findings.iter().map(|it| it.message.len()).collect::<Vec<_>>();
        assert_eq!(lengths(2), [1500, 1500]);
        assert_eq!(lengths(4), [1500, 600, 600, 600]);
        assert_eq!(lengths(10).len(), 6);
        assert_eq!(sent(10).message, "no (4 more findings will show once these are gone)");
    }

    #[test]
    fn a_host_cannot_send_terminal_escapes() {
        let report = Report::decode(r#"{"protocol":2,"outcome":"broken","message":"a\u001b[2Jb"}"#).unwrap();
        assert_eq!(report.message, "a [2Jb");
    }
}
