//! The ClusterUpgrade that a command steers. Only annotations are written, so a manifest in Git cannot undo them.

use std::process::ExitCode;

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_api::{ClusterUpgrade, NodeUpdate, Trigger, names};
use refit_upgrade::words;
use serde_json::{Value, json};

use super::{preflight, retry_token};
use crate::args::{Control, Global, Which};
use crate::connection::{Connection, unless_overtaken};
use crate::driver::Driver;
use crate::follow::{Follower, Intent, Replacement, Request};
use crate::objects::list;
use crate::{install, show};

pub fn go_on() -> Value {
    json!({names::PAUSED: null, names::ABORTED: null, names::RETRY: retry_token()})
}

pub fn goes_alone(args: &Control, driver: &Driver) -> bool {
    driver.other.is_none() && !args.no_wait
}

/// Those that are `likely`, or all if none is.
fn candidates(mut upgrades: Vec<ClusterUpgrade>, likely: fn(&ClusterUpgrade) -> bool) -> Vec<ClusterUpgrade> {
    if upgrades.iter().any(likely) {
        upgrades.retain(likely);
    }
    upgrades
}

pub struct Chosen<'a> {
    global: &'a Global,
    connection: &'a Connection,
    pub upgrade: ClusterUpgrade,
}

impl<'a> Chosen<'a> {
    /// The named upgrade, or else the only one that can be meant.
    pub async fn find(
        global: &'a Global,
        connection: &'a Connection,
        which: &Which,
        likely: fn(&ClusterUpgrade) -> bool,
    ) -> Result<Self> {
        let mut upgrades = list::<ClusterUpgrade>(connection).await?;
        upgrades.retain(|upgrade| upgrade.metadata.deletion_timestamp.is_none());
        let namespace = &connection.namespace;
        if let Some(name) = &which.name {
            upgrades.retain(|upgrade| upgrade.name_any() == *name);
            if upgrades.is_empty() {
                bail!("the namespace {namespace} has no ClusterUpgrade {name:?}; `refit status` lists them");
            }
        }
        match <[_; 1]>::try_from(candidates(upgrades, likely)) {
            Ok([upgrade]) => Ok(Self { global, connection, upgrade }),
            Err(none) if none.is_empty() => bail!(
                "no upgrade is under way in the namespace {namespace}; `refit upgrade --to VERSION` starts one"
            ),
            Err(several) => {
                bail!(
                    "say which upgrade you mean: {}",
                    words::some_of(several.iter().map(ResourceExt::name_any))
                )
            }
        }
    }

    pub async fn updates(&self) -> Result<Vec<NodeUpdate>> {
        let mut updates = list::<NodeUpdate>(self.connection).await?;
        updates.retain(|update| self.upgrade.owns(update));
        Ok(updates)
    }

    pub async fn driver(&self, args: &Control, changes_hosts: bool, starts_nodes: bool) -> Result<Driver> {
        let (agent, needs_agent) = (&args.agent, changes_hosts && !args.no_wait);
        let driver = Driver::find(self.connection, Trigger::Upgrade, agent, needs_agent).await?;
        let faces_gates = |it: &NodeUpdate| it.is_past_cancellation() && !it.is_going_back();
        let asks_queries = needs_agent && (starts_nodes || self.updates().await?.iter().any(faces_gates));
        let procedure = &self.upgrade.spec.procedure;
        if let Some(prometheus) =
            agent.queries.prometheus()?.filter(|_| starts_nodes && goes_alone(args, &driver))
            && let Some(why) = preflight::unanswered(&prometheus, &procedure.gates.queries).await
        {
            bail!("nothing was changed: {why}");
        }
        driver.with_queries(&agent.queries, procedure, !asks_queries)
    }

    pub async fn steer(
        &self,
        args: &Control,
        driver: &Driver,
        annotations: Value,
        intent: Intent,
    ) -> Result<ExitCode> {
        // An earlier release may have begun the upgrade.
        if goes_alone(args, driver) {
            install::ensure_crds(self.connection).await?;
        }
        let stored = match intent {
            // A stop is for whatever runs now.
            Intent::Abort => self.annotate(annotations).await?,
            Intent::Upgrade | Intent::Rollback => self.annotate_same_run(&annotations).await?,
        };
        let output = self.global.output;
        if args.no_wait {
            return show::stored(output, &stored, "updated; `refit status` follows it");
        }
        Follower { connection: self.connection, driver, request: Request { stored, intent }, output }
            .run()
            .await
    }

    pub async fn annotate(&self, annotations: Value) -> Result<ClusterUpgrade> {
        self.patch(json!({"annotations": annotations})).await.map_err(|error| self.failure(&error))
    }

    /// Fails if the run is no longer the one that the command has read.
    async fn annotate_same_run(&self, annotations: &Value) -> Result<ClusterUpgrade> {
        let last_run = |upgrade: &ClusterUpgrade| upgrade.run().map(|run| run.id);
        loop {
            let now = self.connection.upgrades().get(&self.upgrade.name_any()).await;
            let now = now.map_err(|error| self.failure(&error))?;
            // A rollback undoes the last run that began, which may not have been the one asked for.
            let has_moved_on =
                annotations[names::ROLLBACK].is_string() && last_run(&now) != last_run(&self.upgrade);
            if let Some(replacement) =
                Replacement::of_run(&self.upgrade, &now).or(has_moved_on.then_some(Replacement::Run))
            {
                bail!(
                    "{} meanwhile, so nothing was changed; run this again to see how it stands",
                    replacement.describe(&now)
                );
            }
            let patched = self
                .patch(json!({"annotations": annotations, "resourceVersion": now.resource_version()}))
                .await;
            if let Some(stored) = unless_overtaken(patched).map_err(|error| self.failure(&error))? {
                return Ok(stored);
            }
        }
    }

    async fn patch(&self, metadata: Value) -> kube::Result<ClusterUpgrade> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.connection.upgrades().patch(&self.upgrade.name_any(), &PatchParams::default(), &patch).await
    }

    fn failure(&self, error: &kube::Error) -> anyhow::Error {
        self.connection.failure(&format!("change the ClusterUpgrade {}", self.upgrade.name_any()), error)
    }
}
