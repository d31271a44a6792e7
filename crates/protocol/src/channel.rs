use std::fmt;
use std::str::FromStr;

use crate::Version;

/// Releases of which a source can name the newest. Written `latest`, or as in `v1.34`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Minor(u64, u64),
    Latest,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("give latest or a minor version, as in v1.34")]
pub struct InvalidChannel;

impl Channel {
    pub fn of(version: &Version) -> Self {
        Self::Minor(version.major(), version.minor())
    }

    pub fn holds(self, version: &Version) -> bool {
        self == Self::Latest || self == Self::of(version)
    }

    /// The file under a mirror that names its newest release.
    pub fn file(self) -> String {
        match self {
            Self::Minor(major, minor) => format!("stable-{major}.{minor}.txt"),
            Self::Latest => "stable.txt".to_owned(),
        }
    }
}

impl FromStr for Channel {
    type Err = InvalidChannel;

    fn from_str(text: &str) -> Result<Self, InvalidChannel> {
        let text = text.trim().to_ascii_lowercase();
        if text == "latest" {
            return Ok(Self::Latest);
        }
        format!("{text}.0")
            .parse()
            .map(|first| Self::of(&first))
            .ok()
            .filter(|_| text.matches('.').count() == 1)
            .ok_or(InvalidChannel)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minor(major, minor) => write!(f, "v{major}.{minor}"),
            Self::Latest => f.write_str("latest"),
        }
    }
}

crate::serde_as_text!(Channel);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_minor_version_or_latest_and_nothing_else() {
        for text in ["v1.34", "1.34", " V1.34\r\n"] {
            assert_eq!(text.parse(), Ok(Channel::Minor(1, 34)));
        }
        assert_eq!("Latest".parse(), Ok(Channel::Latest));
        for text in ["", "v1", "v1.34.3", "v1.34.3-rc", "v1.x", "patch"] {
            assert_eq!(text.parse::<Channel>(), Err(InvalidChannel), "{text}");
        }
    }
}
