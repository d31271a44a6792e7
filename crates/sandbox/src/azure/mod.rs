//! A simulated Azure over TLS on loopback: sign-in, and the parts of Resource Manager that Refit uses.
//!
//! It works on plain JSON and shares nothing with Refit's client, so that one cannot hide the other's
//! mistakes.
//!
//! ```no_run
//! # use refit_sandbox::azure::*;
//! # async fn example() -> anyhow::Result<()> {
//! let azure = Azure::start().await?;
//! let vm = azure.add_virtual_machine("nodes", "a", serde_json::json!({"tags": {"team": "x"}}))?;
//! azure.inject(Fault::new("PATCH", "/virtualMachines/a?", Effect::refuse(500, "InternalError")).times(1));
//! // Run Refit with `azure.variables()`, then look at `azure.get(&vm)` and `azure.requests()`.
//! # Ok(())
//! # }
//! ```

mod cloud;
mod faults;
mod graph;
mod message;
mod operations;
mod patch;
mod reads;
mod scale_sets;
mod seed;
mod server;
mod sign_in;
mod store;
mod throttle;
mod types;
mod writes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use tokio_util::sync::DropGuard;

pub use self::faults::{Effect, Fault, Injected};
pub use self::message::Request;
pub use self::seed::group_id;
use crate::process::Janitor;

pub const SUBSCRIPTION: &str = "11111111-1111-4111-8111-111111111111";
pub const TENANT: &str = "22222222-2222-4222-8222-222222222222";
/// Any other works too, and has its own rate limits.
pub const CLIENT_ID: &str = "33333333-3333-4333-8333-333333333333";
pub const CLIENT_SECRET: &str = "sandbox-client-secret";
/// What workload identity must present.
pub const FEDERATED_TOKEN: &str = "sandbox-federated-token";
pub const LOCATION: &str = "westus2";
/// Resource Manager's, then Entra's.
pub const PUBLIC_HOSTS: [&str; 2] = ["management.azure.com", "login.microsoftonline.com"];

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct Options {
    /// Applies the limits that Microsoft documents.
    pub throttling: bool,
    /// How long each long-running operation takes.
    pub operation_time: Duration,
    pub page_size: usize,
    /// Spells IDs in replies otherwise than they were given.
    pub change_case: bool,
    /// Whether the update of a VM names an operation to poll. Azure's sometimes does not.
    pub vm_updates_have_links: bool,
    /// Serves port 443 as [`PUBLIC_HOSTS`], for programs that have those built in. It needs a network namespace in
    /// which they name loopback.
    pub as_public_cloud: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            throttling: false,
            operation_time: Duration::ZERO,
            page_size: 50,
            change_case: true,
            vm_updates_have_links: true,
            as_public_cloud: false,
        }
    }
}

/// Stops when its last clone is dropped.
#[derive(Clone)]
pub struct Azure {
    shared: server::Shared,
    folder: Arc<TempDir>,
    _stop: Arc<DropGuard>,
    _janitor: Arc<Janitor>,
}

impl Azure {
    pub async fn start() -> Result<Self> {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Result<Self> {
        let (shared, folder) = (server::Shared::default(), Arc::new(TempDir::with_prefix("refit-azure-")?));
        let (stop, janitor) = (shared.stopped.clone().drop_guard(), Janitor::removing(folder.path())?);
        let azure = Self { shared, folder, _stop: Arc::new(stop), _janitor: Arc::new(janitor) };
        azure.configure(|current| *current = options);
        std::fs::write(azure.authority_file(), server::start(&azure.shared).await?)?;
        std::fs::write(azure.federated_token_file(), FEDERATED_TOKEN)?;
        Ok(azure)
    }

    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.shared.cloud().options);
    }

    /// Where both tokens and resources are served.
    pub fn endpoint(&self) -> String {
        self.shared.cloud().origin.clone()
    }

    /// The environment that points a client here, signed in with a secret. Unless throttling is on, it
    /// also turns Refit's pacing off.
    pub fn variables(&self) -> Vec<(String, String)> {
        let pacing = if self.shared.cloud().options.throttling { "on" } else { "off" };
        let variables = [
            ("AZURE_AUTHORITY_HOST", self.endpoint()),
            ("AZURE_RESOURCE_MANAGER_ENDPOINT", self.endpoint()),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", self.endpoint()),
            ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION.to_owned()),
            ("AZURE_TENANT_ID", TENANT.to_owned()),
            ("AZURE_CLIENT_ID", CLIENT_ID.to_owned()),
            ("AZURE_CLIENT_SECRET", CLIENT_SECRET.to_owned()),
            ("AZURE_FEDERATED_TOKEN_FILE", self.federated_token_file().display().to_string()),
            ("SSL_CERT_FILE", self.authority_file().display().to_string()),
            ("REFIT_AZURE_PACING", pacing.to_owned()),
        ];
        variables.map(|(name, value)| (name.to_owned(), value)).into()
    }

    /// The certificate that a client must trust.
    pub fn authority_file(&self) -> PathBuf {
        self.folder.path().join("authority.pem")
    }

    pub fn federated_token_file(&self) -> PathBuf {
        self.folder.path().join("federated-token")
    }

    /// A certificate that can sign in, followed by its key, as PEM.
    pub fn issue_certificate(&self) -> Result<String> {
        self.shared.cloud().sign_in.issue_certificate()
    }

    pub fn tokens_issued(&self) -> usize {
        self.shared.cloud().sign_in.tokens_issued()
    }

    /// Every token issued so far is refused from now on.
    pub fn expire_tokens(&self) {
        self.shared.cloud().sign_in.expire_tokens();
    }

    /// Polls of the operations that have ended get 404 from now on.
    pub fn forget_operations(&self) {
        self.shared.cloud().operations.forget_ended();
    }

    /// From now on, `breakpoint` counts the writes to Resource Manager too. Only the first call has an effect.
    pub fn attach(&self, breakpoint: &crate::Breakpoint) {
        self.shared.breakpoint.get_or_init(|| breakpoint.clone());
    }

    pub fn inject(&self, fault: Fault) -> Injected {
        self.shared.cloud().faults.add(fault)
    }

    /// The requests that Resource Manager has answered, in order. Sign-ins are not among them.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.cloud().log.clone()
    }

    /// Empties the log and fills every rate limit's bucket.
    pub fn start_afresh(&self) {
        self.clear_requests();
        self.shared.cloud().throttle = throttle::Throttle::default();
    }

    pub fn clear_requests(&self) {
        self.shared.cloud().log.clear();
    }
}

/// Prints the variables as shell commands, then each request on standard error. It runs until dropped.
pub async fn serve_alone(options: Options) -> Result<()> {
    let azure = Azure::start_with(options).await?;
    for (name, value) in azure.variables() {
        println!("export {name}={}", shlex::try_quote(&value)?);
    }
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    loop {
        ticks.tick().await;
        let requests = std::mem::take(&mut azure.shared.cloud().log);
        for request in requests {
            eprintln!("{} {} {}", request.status, request.method, refit_protocol::printable(&request.path));
        }
    }
}
