use serde::{Deserialize, Serialize};

use crate::{DecodeError, printable, shortened};

/// The kubelet gives each of a pod's containers an equal share of 12 KiB, and at most this.
const TERMINATION_MESSAGE_BYTES: usize = 4096;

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
    /// The last error lines of the kubelet or kubeadm, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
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
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), findings: Vec::new(), log: Vec::new() }
    }

    /// JSON that fits a termination message. The kubelet would cut a longer
    /// one into nonsense, so the oldest lines and the last findings give way.
    pub fn encode(&self) -> String {
        let mut report = self.clone().tidied();
        loop {
            let text = crate::encode(&report);
            if text.len() <= TERMINATION_MESSAGE_BYTES {
                return text;
            }
            if report.log.is_empty() {
                report.findings.pop();
            } else {
                report.log.remove(0);
            }
        }
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        crate::decode(text).map(Self::tidied)
    }

    fn tidied(mut self) -> Self {
        let tidy = |text: &mut String, bytes| *text = shortened(printable(text).trim(), bytes);
        tidy(&mut self.message, 1000);
        for finding in &mut self.findings {
            tidy(&mut finding.check, 64);
            tidy(&mut finding.message, 500);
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
    fn a_host_cannot_send_terminal_escapes() {
        let report = Report::decode(r#"{"protocol":1,"outcome":"broken","message":"a\u001b[2Jb"}"#).unwrap();
        assert_eq!(report.message, "a [2Jb");
    }
}
