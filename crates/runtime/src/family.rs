use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::{Executor, Unknown};

/// Controllers that share their watches and one Lease.
pub trait Family: Send + Sync + 'static {
    /// Whether the standing watches are fresh. [`Unknown::Absent`] counts as ready: there is no work.
    fn readiness(&self) -> Result<(), Unknown>;

    /// Watches all the time, so that a standby is warm, and acts while leading.
    fn run(self: Arc<Self>, executor: Executor, shutdown: CancellationToken) -> BoxFuture<'static, ()>;
}
