use std::fmt;
use std::str::FromStr;

use refit_protocol::{InvalidVersion, Version};
use serde::{Deserialize, Serialize};

/// What a ClusterUpgrade's `spec.version` takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum VersionGoal {
    Exact(Version),
    /// The newest release of the minor version that the control planes run, as each run begins.
    Patch,
}

impl VersionGoal {
    pub fn exact(&self) -> Option<&Version> {
        if let Self::Exact(version) = self { Some(version) } else { None }
    }
}

impl From<Version> for VersionGoal {
    fn from(version: Version) -> Self {
        Self::Exact(version)
    }
}

impl TryFrom<String> for VersionGoal {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, InvalidVersion> {
        if text == "patch" { Ok(Self::Patch) } else { Version::from_str(&text).map(Self::Exact) }
    }
}

impl From<VersionGoal> for String {
    fn from(goal: VersionGoal) -> Self {
        goal.to_string()
    }
}

impl fmt::Display for VersionGoal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => version.fmt(f),
            Self::Patch => f.write_str("patch"),
        }
    }
}
