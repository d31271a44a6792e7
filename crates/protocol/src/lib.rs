//! What the operator and the agent say to each other.
//!
//! The operator starts one pod for each [`Step`] and hands it a [`Request`] in
//! an environment variable. The agent answers with a [`Report`] in the pod's
//! termination message. Neither side needs Kubernetes to read or write them.

mod addons;
mod channel;
mod host;
mod maintenance;
pub mod releases;
pub mod removed_apis;
mod report;
mod request;
mod source;
mod text;
mod version;

#[cfg(test)]
mod fuzz;

pub use addons::{Addon, AddonPlan, Fate, KEPT_EDIT_MANAGER, REFIT_MANAGER, edited_fields};
pub use channel::{Channel, InvalidChannel};
pub use host::{
    ArchiveDigest, Component, HostOptions, InvalidArchiveDigest, InvalidProxy, Network, PackageUse, ProxyUrl,
    Release,
};
pub use maintenance::{Due, Maintenance, OsUpdates, Reboot};
pub use report::{Finding, LaterRelease, Outcome, Report};
pub use request::{Binary, Digest, InvalidDigest, Kubeadm, Request, Role, Scope, Step};
pub use source::{InvalidSource, Source};
pub use text::{printable, shortened};
pub use version::{InvalidVersion, Version};

/// Raised when either side would misread what the other sends.
pub const PROTOCOL_VERSION: u32 = 3;

/// Later versions only added to this one, and its pods outlive an upgrade of the operator.
const OLDEST_READ_VERSION: u32 = 2;

/// The agent's limit on one run of kubeadm, which gives each of four static pods five minutes and
/// then rolls back. That must not be cut short.
pub const KUBEADM_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(40);

/// The agent's place in its image.
pub const AGENT_PATH: &str = "/usr/local/bin/refit-agent";

/// The variable that holds the encoded [`Request`].
pub const REQUEST_VARIABLE: &str = "REFIT_REQUEST";

/// Where the agent writes its encoded [`Report`], inside its container.
pub const REPORT_PATH: &str = "/dev/termination-log";

/// On the pod of a [`Step::ControlPlane`]: the part that the host is at, in a few lower-case words.
pub const PROGRESS_ANNOTATION: &str = "refit.dev/progress";

/// The keys of a proxy's Secret, each with the variable that holds its value. They stay out of the
/// request, which is stored in the pod and in the host's journal.
pub const PROXY_VARIABLES: [(&str, &str); 2] =
    [("username", "REFIT_PROXY_USERNAME"), ("password", "REFIT_PROXY_PASSWORD")];

/// Where the agent's container finds a copy of the `binaries` folder of a [`Source::Image`].
pub const IMAGE_SOURCE_PATH: &str = "/refit-source";

/// Why a request or a report could not be read.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "it is in protocol version {0} and this build speaks version {PROTOCOL_VERSION}; \
         use an agent image from the same release as refit"
    )]
    OtherProtocol(u32),
    #[error("it is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

#[derive(serde::Serialize)]
struct Envelope<'a, T> {
    protocol: u32,
    #[serde(flatten)]
    body: &'a T,
}

fn encode(body: &impl serde::Serialize) -> String {
    serde_json::to_string(&Envelope { protocol: PROTOCOL_VERSION, body })
        .expect("messages hold only strings, numbers and lists")
}

fn decode<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, DecodeError> {
    #[derive(serde::Deserialize)]
    struct Header {
        protocol: u32,
    }
    match serde_json::from_str::<Header>(text)?.protocol {
        OLDEST_READ_VERSION..=PROTOCOL_VERSION => Ok(serde_json::from_str(text)?),
        other => Err(DecodeError::OtherProtocol(other)),
    }
}

/// Stores a type as the text that `Display` writes and `FromStr` reads.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
