//! Gets a step to a host, and its report back.
//!
//! [`Delivery::pod`] and [`progress`] are pure. A controller calls them in each reconcile, and a
//! command has a [`Runner`] do so.

pub mod check;
pub mod clean;
pub mod resolve;

mod carried;
mod pod;
mod program;
mod progress;
mod runner;

pub use carried::{Carried, NotCarried};
pub use pod::{Task, on_leg, pod_name, request, short_name};
pub use program::Program;
pub use progress::{Progress, RESTARTS, progress};
pub use runner::{Answer, Host, RunError, Runner};

use std::borrow::Cow;
use std::sync::Arc;

use refit_runtime::{Error, Verb};

use crate::observe::{Cluster, Kind, Write};

/// How the agent gets to a host.
#[derive(Clone, Debug)]
pub enum Delivery {
    Image(String),
    Carried(Arc<Carried>),
}

impl Delivery {
    pub fn image(&self) -> Option<&str> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }

    /// Why it cannot reach a node of that architecture. An image may hold any.
    pub fn refusal(&self, architecture: &str) -> Option<String> {
        let Self::Carried(carried) = self else { return None };
        carried.program_for(architecture).err()
    }
}

/// A planner's write, ready to be sent: a pod for a carried agent lacks what only requests can add.
pub(crate) async fn equipped<'w>(
    delivery: Option<&Delivery>,
    write: &'w Write,
    cluster: Option<&Cluster>,
) -> Result<Cow<'w, Write>, Error> {
    let (Some(Delivery::Carried(carried)), Kind::AgentPod, Verb::Create { body, owner }, Some(cluster)) =
        (delivery, write.kind, &write.verb, cluster)
    else {
        return Ok(Cow::Borrowed(write));
    };
    let mut pod = serde_json::from_value(body.clone()).map_err(|error| Error::Failed(error.to_string()))?;
    let equipped = Box::pin(carried.equip(cluster.nodes.client(), &write.key.namespace, &mut pod)).await;
    equipped.map_err(|error| Error::Failed(error.to_string()))?;
    let verb = Verb::Create { body: serde_json::json!(pod), owner: owner.clone() };
    Ok(Cow::Owned(Write { verb, ..write.clone() }))
}
