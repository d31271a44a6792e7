use std::fmt;

use refit_api::conditions::READY;
use refit_protocol::printable;
use refit_runtime::Write;

use super::conditions::brief;
use super::images::short_name;
use crate::kinds::ClassStatus;

pub type Effect = Write<Target>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Class,
    Claim,
}

impl refit_runtime::Kind for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Class => "AKSNodeClass",
            Self::Claim => "NodeClaim",
        })
    }
}

/// For the log. The patch itself runs to kilobytes.
pub fn summary(status: &ClassStatus) -> String {
    let told = status.conditions.iter().filter(|it| it.type_ == READY || it.status == "False");
    let mut parts: Vec<_> = told.map(|it| format!("{}={}", it.type_, brief(it))).collect();
    parts.extend(status.kubernetes_version.as_ref().map(|version| format!("Kubernetes {version}")));
    parts.extend(status.images.iter().flatten().map(short_name));
    format!("report {}", printable(&parts.join(", ")))
}
