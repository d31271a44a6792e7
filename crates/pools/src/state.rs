use serde::Serialize;

/// A pool of either kind, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum PoolState {
    /// No controller has taken charge of it.
    #[default]
    Pending,
    Provisioning,
    Updating,
    Scaling,
    Ready,
    Blocked,
    Paused,
    Deleting,
}
