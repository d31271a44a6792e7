//! A client for Azure Resource Manager (ARM).
//!
//! A process has one [`Connector`], which paces every request, and a [`Client`] for each credential.
//! Reads return typed [`model`]s. A [`Write`] is a value, so a plan can hold it and a dry run can print
//! it. An [`Operation`] can be stored, and polled again after a restart.
//!
//! ```no_run
//! # use refit_azure::{model::*, *};
//! # async fn example(vm: ResourceId, identity: ResourceId) -> Result<(), Error> {
//! let variables = Variables::from_env();
//! let client = Connector::new(&variables)?.connect_from(&variables)?;
//! if let Some(vm) = client.get::<VirtualMachine>(&vm).await? {
//!     let change = vm.identity.change([&identity], []);
//!     client.apply(&Write::update(&vm.id, None, change.as_ref()).if_match(vm.etag.as_deref())).await?;
//! }
//! # Ok(())
//! # }
//! ```

pub mod model;

mod caseless;
mod client;
mod cloud;
mod connector;
mod credential;
mod error;
mod id;
mod kind;
mod operation;
mod pacing;
mod secret;
mod tags;
mod throwaway;
mod variables;
mod write;

pub use client::Client;
pub use cloud::Cloud;
pub use connector::{Connector, Exchange};
pub use credential::Credential;
pub use error::{ApiError, Error, Reason};
pub use id::{InvalidId, ResourceId};
pub use kind::{Kind, Method};
pub use operation::{Operation, Polling, Progress};
pub use secret::Secret;
pub use tags::Tags;
pub use throwaway::Throwaway;
pub use variables::Variables;
pub use write::Write;
