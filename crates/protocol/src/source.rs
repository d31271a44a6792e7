use std::fmt;
use std::str::FromStr;

use crate::Version;

const OFFICIAL_MIRROR: &str = "https://dl.k8s.io/release";

/// Refit's kinds store no more.
const LONGEST: usize = 1024;

/// Where a node gets kubeadm, kubelet and kubectl.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// An HTTPS site laid out like the official one, without a trailing slash.
    Mirror(String),
    /// An absolute path on the node that holds the bare binaries.
    Folder(String),
    /// A container image in EKS Anywhere's layout.
    Image(String),
}

/// These never repeat the text, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSource {
    #[error("a source is https://HOST/PATH, file:///FOLDER or image:REFERENCE")]
    UnknownKind,
    #[error("a mirror must use https, because nodes run what it serves as root")]
    PlainHttp,
    #[error("a mirror's URL is stored in the cluster, so it cannot hold a user, password, query or fragment")]
    Credentials,
    #[error("a folder is an absolute path after file://, as in file:///opt/kubernetes")]
    RelativeFolder,
    #[error("the source holds a character that cannot be part of it, such as a space in a URL")]
    BadCharacter,
    #[error("a source has at most {LONGEST} characters")]
    TooLong,
}

impl Source {
    /// Where `other` is, given that this is where `named` is. A mirror holds every release, and a folder's path
    /// has to name its own. An image holds only one.
    pub fn for_release(&self, named: &Version, other: &Version) -> Option<Self> {
        let number = |version: &Version| version.to_string().replacen('v', "", 1);
        match self {
            _ if named == other => Some(self.clone()),
            Self::Mirror(_) => Some(self.clone()),
            Self::Folder(path) if path.contains(&number(named)) => {
                Some(Self::Folder(path.replace(&number(named), &number(other))))
            }
            Self::Folder(_) | Self::Image(_) => None,
        }
    }

    /// The folder under a mirror that holds a release's binaries.
    pub fn binaries_url(mirror: &str, version: &Version, architecture: &str) -> String {
        format!("{mirror}/{version}/bin/linux/{architecture}")
    }

    /// The folder under a mirror that holds the archives of a [`crate::Release`].
    pub fn archives_url(mirror: &str, version: &Version) -> String {
        format!("{mirror}/{version}")
    }
}

impl Default for Source {
    fn default() -> Self {
        Self::Mirror(OFFICIAL_MIRROR.to_owned())
    }
}

impl FromStr for Source {
    type Err = InvalidSource;

    fn from_str(text: &str) -> Result<Self, InvalidSource> {
        let text = text.trim();
        if text.chars().count() > LONGEST {
            return Err(InvalidSource::TooLong);
        }
        let made_of =
            |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        let (scheme, rest) = text.split_once(':').ok_or(InvalidSource::UnknownKind)?;
        match (scheme, rest.strip_prefix("//")) {
            ("https", Some(place)) if place.contains(['@', '?', '#']) => Err(InvalidSource::Credentials),
            ("https", Some(place)) if !made_of(place, "-._~:/%+[]") => Err(InvalidSource::BadCharacter),
            ("https", Some(place)) if !place.is_empty() && !place.starts_with('/') => {
                Ok(Self::Mirror(text.trim_end_matches('/').to_owned()))
            }
            ("http", _) => Err(InvalidSource::PlainHttp),
            ("file", Some(path)) if path.contains(char::is_control) => Err(InvalidSource::BadCharacter),
            ("file", Some(path)) if path.starts_with('/') => Ok(Self::Folder(path.to_owned())),
            ("file", _) => Err(InvalidSource::RelativeFolder),
            ("image", None) if !made_of(rest, "-._:/@[]") => Err(InvalidSource::BadCharacter),
            ("image", None) if !rest.is_empty() => Ok(Self::Image(rest.to_owned())),
            _ => Err(InvalidSource::UnknownKind),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mirror(url) => f.write_str(url),
            Self::Folder(path) => write!(f, "file://{path}"),
            Self::Image(reference) => write!(f, "image:{reference}"),
        }
    }
}

crate::serde_as_text!(Source);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind() {
        assert_eq!(
            " https://m.test:8443/k8s/ ".parse(),
            Ok(Source::Mirror("https://m.test:8443/k8s".into()))
        );
        assert_eq!("file:///opt/my k8s".parse(), Ok(Source::Folder("/opt/my k8s".into())));
        assert_eq!(
            "image:r.test/up:v1@sha256:ab".parse(),
            Ok(Source::Image("r.test/up:v1@sha256:ab".into()))
        );
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, error) in [
            ("/opt/kubernetes", InvalidSource::UnknownKind),
            ("https://", InvalidSource::UnknownKind),
            ("image:", InvalidSource::UnknownKind),
            ("http://m.test", InvalidSource::PlainHttp),
            ("https://me:secret@m.test", InvalidSource::Credentials),
            ("https://m.test/?token=secret", InvalidSource::Credentials),
            ("file://opt/kubernetes", InvalidSource::RelativeFolder),
            ("https://m.test/a b", InvalidSource::BadCharacter),
            ("image:a$(B)", InvalidSource::BadCharacter),
        ] {
            assert_eq!(text.parse::<Source>(), Err(error), "{text}");
        }
    }

    #[test]
    fn the_default_is_the_official_site() {
        let (site, version) = (Source::default().to_string(), Version::new(1, 34, 3));
        let folder = Source::binaries_url(&site, &version, "arm64");
        assert_eq!(folder, "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64");
    }
}
