//! A real Kubernetes control plane on loopback, simulated nodes to run on it,
//! and a judge of Refit's promises. Nothing here shares code with Refit's controllers.
//!
//! ```no_run
//! # use refit_sandbox::*;
//! # async fn example() -> anyhow::Result<()> {
//! let plane = ControlPlane::start(Controllers::None).await?;
//! plane.install_refit().await?;
//! let client = plane.client();
//! SimulatedNode::worker("w1", plane.old_version()).create(&client).await?;
//! let _kubelets = Kubelets::start(client.clone(), KubeletOptions::default());
//! let promises = Promises::watch(&plane, Terms::budget(1)).await?;
//! // Run Refit with `plane.kubeconfig(User::Refit)`, and `wait_until` it is done.
//! promises.verify().await
//! # }
//! ```

pub mod aso;
pub mod azure;
pub mod karpenter;
pub mod scale_sets;

mod assets;
mod breakpoint;
mod cluster_api;
mod control_plane;
mod fixtures;
mod foreign;
mod kubelets;
mod process;
mod prometheus;
mod promises;
mod roles;
mod skip;
mod tls;
mod trend;
mod usage;
mod wait;
mod watch;

pub use assets::{Assets, DEFAULT_VERSION, Tool};
pub use breakpoint::Breakpoint;
pub use cluster_api::{ClusterApi, owned_by, store_kubeconfig};
pub use control_plane::replay::{Recording, Replay};
pub use control_plane::storage::Storage;
pub use control_plane::{
    ApiRequest, Call, ControlPlane, Controllers, HttpProxy, Proxy, RequestLog, Treatment, User, connect,
};
pub use fixtures::{BarePod, SimulatedNode, Workload, create_namespace};
pub use foreign::{ForeignKind, upstream};
pub use kubelets::{Fault, KubeletOptions, Kubelets, SIMULATE, SIMULATED, simulate};
pub use process::Process;
pub use prometheus::Prometheus;
pub use promises::{Promises, Terms};
pub use roles::{confined, install_roles};
pub use skip::skip;
pub use trend::Trend;
pub use usage::Usage;
pub use wait::{Observation, wait_at_most, wait_until};
pub use watch::events;
