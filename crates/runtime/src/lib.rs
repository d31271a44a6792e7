//! What every Refit controller stands on. It knows no family and no cloud.
//!
//! 1. **Observe.** An [`Index`] keeps a compact [`Table`] of one kind current.
//! 2. **Plan.** A [`Controller`] turns tables and the time into a [`Plan`].
//! 3. **Apply.** The [`Executor`] performs the plan's effects through a [`Writer`].

pub mod client;
pub mod clock;
pub mod probes;

mod apply;
mod backoff;
mod conditions;
mod controller;
mod edit;
mod error;
mod events;
mod executor;
mod family;
mod index;
mod leadership;
mod metrics;
mod queue;
mod shard;
mod task;
mod wait;
mod write;
mod writer;

pub use apply::AnyIndex;
pub use backoff::backoff;
pub use conditions::{StatusCondition, upsert_condition};
pub use controller::{Controller, Plan, Reconcile};
pub use edit::{Edit, Finalizers};
pub use error::{Error, describe};
pub use events::Event;
pub use executor::Executor;
pub use family::Family;
pub use index::{Cached, Change, Full, Identity, Index, Key, NameOnly, Scope, Table, Unknown, View};
pub use leadership::{Election, Leadership, live_holder};
pub use metrics::Metrics;
pub use queue::{Queue, Waker};
pub use shard::Shard;
pub use wait::{Wait, WaitReason};
pub use write::{EventKind, Kind, Note, Verb, Write, edit_finalizers};
pub use writer::{FIELD_MANAGER, Writer};
