//! What the planners ask for.

use std::fmt;

use refit_runtime::{Identity, Write};

use super::names::{CHILD_KIND, POOL_KIND};

/// The order for a status in which no condition changed.
pub const RECORD_OPERATION: &str = "record where Azure's operation stands";

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Write(Write<Target>),
    /// Its event is about the pool. Cluster API then drains the node and deletes the child.
    DeleteMachine {
        pool: Identity,
        write: Write<Target>,
    },
    Send {
        pool: Identity,
        write: refit_azure::Write,
        why: String,
    },
}

/// The kinds that this family writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Pool,
    Child,
    Machine,
    MachinePool,
    Secret,
}

impl refit_runtime::Kind for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pool => POOL_KIND,
            Self::Child => CHILD_KIND,
            Self::Machine => "Machine",
            Self::MachinePool => "MachinePool",
            Self::Secret => "Secret",
        })
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(write) | Self::DeleteMachine { write, .. } => write.fmt(f),
            Self::Send { write, why, .. } => write!(f, "{why}: {write}"),
        }
    }
}
