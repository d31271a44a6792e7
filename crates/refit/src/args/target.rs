//! What `--to` takes.

use std::fmt;
use std::str::FromStr;

use refit_protocol::{Channel, Version, shortened};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Exact(Version),
    Newest(Channel),
    /// The newest release of the minor version that the control planes run.
    Patch,
}

impl Target {
    pub fn exact(&self) -> Option<&Version> {
        if let Self::Exact(version) = self { Some(version) } else { None }
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text.trim().eq_ignore_ascii_case("patch") {
            return Ok(Self::Patch);
        }
        let exact = text.parse().map(Self::Exact);
        exact.or_else(|_| text.parse().map(Self::Newest)).map_err(|_| {
            anyhow::anyhow!(
                "{:?} is not a Kubernetes version; give a release such as v1.34.3, a minor version such as v1.34, \
                 latest or patch",
                shortened(text, 64)
            )
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => version.fmt(f),
            Self::Newest(channel) => channel.fmt(f),
            Self::Patch => f.write_str("patch"),
        }
    }
}
