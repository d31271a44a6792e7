//! Decides who runs the controllers for a command: an operator, or the command itself.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use refit_api::{Trigger, names};
use refit_runtime::live_holder;
use refit_upgrade::{Family, Settings};

use crate::connection::Connection;
use crate::families::Member;
use crate::operator::Operator;

/// Starts a command's name in the Lease. Unlike an operator, a command that dies does not come back.
const COMMAND: &str = "command";

pub struct Driver {
    /// The holder of the Lease, if the command only follows it.
    pub other: Option<String>,
    trigger: Trigger,
    agent_image: Option<String>,
}

/// How a process starts its name in the Lease, so that a command can tell whether it will be served.
pub fn role(kind: &str, triggers: &[Trigger]) -> String {
    format!("{kind}({})", triggers.iter().map(|trigger| trigger.name()).collect::<Vec<_>>().join(","))
}

fn runs(holder: &str, trigger: Trigger) -> bool {
    holder.split(['(', ')']).nth(1).is_some_and(|list| list.split(',').any(|name| name == trigger.name()))
}

impl Driver {
    /// `needs_agent` is false for a command that starts no node.
    pub async fn find(
        connection: &Connection,
        trigger: Trigger,
        agent_image: Option<&str>,
        needs_agent: bool,
    ) -> Result<Self> {
        let driver = |other| Self { other, trigger, agent_image: agent_image.map(str::to_owned) };
        let can_drive = agent_image.is_some() || !needs_agent;
        // Another command may be dead already, so one that can drive stands by for its Lease.
        match lease_holder(connection).await?.filter(|holder| !(can_drive && holder.starts_with(COMMAND))) {
            Some(holder) if runs(&holder, trigger) => Ok(driver(Some(holder))),
            Some(holder) => bail!(
                "{holder} holds Refit's Lease and would ignore this; add {trigger} to its --controllers"
            ),
            None if can_drive => Ok(driver(None)),
            None => bail!(
                "no Refit operator runs in this cluster, so this command needs an image for the agent.\n\
                 Build one in Refit's source folder and push it where your nodes can pull it:\n\n  \
                 make image IMAGE=registry.example.com/refit:{version}\n  \
                 skopeo copy oci-archive:target/refit-image.tar docker://registry.example.com/refit:{version}\n\n\
                 Then add: --agent-image registry.example.com/refit:{version}",
                version = env!("CARGO_PKG_VERSION")
            ),
        }
    }

    /// Whether the command could carry on by itself, should the other die.
    pub fn can_take_over(&self) -> bool {
        self.agent_image.is_some()
    }

    pub fn operator(&self, connection: &Connection) -> Operator {
        let (namespace, triggers) = (connection.namespace.clone(), vec![self.trigger]);
        let role = role(COMMAND, &triggers);
        let settings = Settings { namespace, agent_image: self.agent_image.clone(), triggers };
        let family = Arc::new(Family::new(&connection.client, settings));
        Operator::new(connection, vec![Member { lease: names::LEASE, family }], &role)
    }

    /// The command that carries on from here.
    pub fn resume_command(&self) -> String {
        match self.other {
            Some(_) => "refit resume".into(),
            None => format!("refit resume --agent-image {}", self.agent_image.as_deref().unwrap_or("IMAGE")),
        }
    }
}

pub async fn lease_holder(connection: &Connection) -> Result<Option<String>> {
    let leases: Api<Lease> = Api::namespaced(connection.client.clone(), &connection.namespace);
    let lease = leases
        .get_opt(names::LEASE)
        .await
        .map_err(|error| connection.failure("read Refit's Lease", &error))?;
    Ok(lease.as_ref().and_then(|lease| live_holder(lease, Timestamp::now())).map(str::to_owned))
}
