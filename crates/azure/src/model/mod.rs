//! The fields of Azure's resources that Refit reads, in the shape that ARM sends them.
//!
//! Whatever can be missing has a default, and enums are open, so one odd resource does not fail a listing.

mod aks;
mod compute;
mod identity;
mod images;
mod network;
mod roles;
mod scale_set;
mod sku;
mod state;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::aks::*;
pub use self::compute::*;
pub use self::identity::*;
pub use self::images::*;
pub use self::network::*;
pub use self::roles::*;
pub use self::scale_set::*;
pub use self::sku::*;
pub use self::state::*;
use crate::secret::quotable;
use crate::{Error, Kind, ResourceId};

/// What [`Client::get`](crate::Client::get) and [`Client::list`](crate::Client::list) can read.
pub trait Resource: DeserializeOwned {
    const KIND: Kind;
}

macro_rules! resources {
    ($($name:ident),*) => {$(
        impl Resource for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

resources!(VirtualMachine, VmExtension, Disk, DiskEncryptionSet, CommunityImageVersion);
resources!(NetworkInterface, Subnet, Machine, NodeImageVersion);
resources!(ScaleSet, ScaleSetInstance, Sku, RoleAssignment, UserAssignedIdentity);

/// A link to another resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub id: ResourceId,
}

/// Reads a reply, in which `null` and absent mean the same.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    let mut value = serde_json::from_slice(json).map_err(|cause| malformed(&cause))?;
    drop_nulls(&mut value);
    T::deserialize(&value).map_err(|cause| match value["id"].as_str() {
        Some(id) => Error::Malformed(quotable(&format!("{id}: {cause}"), &[])),
        None => malformed(&cause),
    })
}

pub(crate) fn malformed(cause: &serde_json::Error) -> Error {
    Error::Malformed(quotable(&cause.to_string(), &[]))
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// For fields that are better unknown than fatal.
fn or_none<'de, D: serde::Deserializer<'de>, T: DeserializeOwned>(field: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).ok())
}
