use std::error::Error as _;

use kube::client::AuthError;

/// Why an effect did not happen, or may not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The object changed since the snapshot. The next one will do better.
    #[error("{0}")]
    Outdated(String),
    #[error("this replica does not hold the Lease")]
    NotLeader,
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// An effect that prints a long body keeps its alternate form short, so that the cause fits an event.
    pub(crate) fn during(self, effect: &impl std::fmt::Display) -> Self {
        match self {
            Self::Outdated(cause) => Self::Outdated(format!("cannot {effect:#}: {cause}")),
            Self::Failed(cause) => Self::Failed(format!("cannot {effect:#}: {cause}")),
            Self::NotLeader => Self::NotLeader,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == 409 => Self::Outdated(describe(&error)),
            _ => Self::Failed(describe(&error)),
        }
    }
}

/// The cause of a client error in one line, without the layers that wrap it.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.message.trim().is_empty() => {
            format!("HTTP status {}", status.code)
        }
        kube::Error::Api(status) => status.message.trim().to_owned(),
        kube::Error::Auth(error) => describe_auth(error),
        kube::Error::Service(error) if let Some(error) = error.downcast_ref() => describe_auth(error),
        _ => std::iter::successors(error.source(), |&cause| cause.source())
            .last()
            .map_or_else(|| error.to_string(), ToString::to_string),
    }
}

/// kube's own text quotes a credential plugin's output, which may hold secrets.
fn describe_auth(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            format!("the kubeconfig's credential plugin failed ({})", out.status)
        }
        AuthError::AuthExecStart(cause) => {
            format!("the kubeconfig's credential plugin did not start: {cause}")
        }
        AuthError::InvalidBearerToken(_) => {
            "its token holds a line break or another control character".to_owned()
        }
        AuthError::ReadTokenFile(cause, path) => {
            format!("cannot read the token in {}: {cause}", path.display())
        }
        _ => "the kubeconfig's credentials cannot be used; try kubectl with the same context".to_owned(),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{ExitStatus, Output};

    use super::*;

    #[test]
    fn a_credential_plugins_secrets_are_left_out() {
        let status = ExitStatus::from_raw(1 << 8);
        let out = Output { status, stdout: b"hunter2".to_vec(), stderr: Vec::new() };
        let error =
            kube::Error::Auth(AuthError::AuthExecRun { cmd: "KEY=hunter2 login".into(), out: Box::new(out) });
        assert_eq!(describe(&error), "the kubeconfig's credential plugin failed (exit status: 1)");
    }
}
