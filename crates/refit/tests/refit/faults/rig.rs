//! What stands between Refit and its servers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use refit_sandbox::{Breakpoint, Call, ControlPlane, HttpProxy, Treatment, User};

pub struct Rig {
    pub breakpoint: Breakpoint,
    proxies: Vec<HttpProxy>,
}

impl Rig {
    /// Refit's own cluster comes first, and the workload cluster last.
    pub async fn before(planes: &[&ControlPlane]) -> Result<Self> {
        let (breakpoint, mut proxies) = (Breakpoint::default(), Vec::new());
        for plane in planes {
            proxies.push(plane.http_proxy(User::Refit, &breakpoint).await?);
        }
        Ok(Self { breakpoint, proxies })
    }

    pub fn home(&self) -> &Path {
        self.proxies[0].kubeconfig()
    }

    pub fn workload(&self) -> &Path {
        self.proxies.last().unwrap().kubeconfig()
    }

    pub fn expire_watches(&self) -> usize {
        self.proxies.iter().map(HttpProxy::expire_watches).sum()
    }

    /// Refuses each first read of a path, and each second write to it. Returns a count of the refusals.
    pub fn refuse(&self, refusals: &'static [Treatment]) -> Arc<AtomicUsize> {
        let count = Arc::new(AtomicUsize::new(0));
        for proxy in &self.proxies {
            let (count, mut is_due) = (Arc::clone(&count), HashMap::<Call, bool>::new());
            proxy.treat(move |call| {
                let is_due = is_due.entry(call.clone()).or_insert(true);
                let refuses = std::mem::replace(is_due, !*is_due && call.is_write());
                if refuses && !refusals.is_empty() {
                    refusals[count.fetch_add(1, Ordering::Relaxed) % refusals.len()]
                } else {
                    Treatment::Pass
                }
            });
        }
        count
    }
}
