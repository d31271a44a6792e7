//! CAPZ's machine pools, on the objects that users already have.

pub mod aso;
pub mod capz;
pub mod filter;
pub mod machine_pool;
pub mod nodes;
pub mod scale_sets;

mod on_demand;
mod state;

use std::path::PathBuf;
use std::sync::Arc;

use refit_azure::Variables;
use refit_runtime::{Table, Unknown};

pub use state::PoolState;

/// The API group of CAPZ's kinds.
pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";

type Known<T> = Result<Arc<Table<T>>, Unknown>;

/// Only the operator's own variables name the file, since it is sent to Entra.
fn federated_token_file(variables: &Variables) -> PathBuf {
    variables
        .get("AZURE_FEDERATED_TOKEN_FILE")
        .unwrap_or("/var/run/secrets/azure/tokens/azure-identity-token")
        .into()
}
