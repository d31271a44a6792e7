//! `plan` and `upgrade` with `--machine-deployment`: stock Cluster API's workers, through the annotation.

mod policy;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use refit_api::conditions::Health;
use refit_api::{NodeUpdate, names};
use refit_cluster_api::{self as capi, Machine, MachineDeployment, kinds};
use refit_runtime::{Cached, FIELD_MANAGER, Index, Key, Scope, Table, View, describe};
use refit_upgrade::observe::{Cluster, ServerVersion};
use refit_upgrade::plan::drain_rules;
use refit_upgrade::plan::preview::Preview;
use refit_upgrade::triggers::eks_anywhere::{self, names as chain};
use serde_json::json;

use self::policy::Policy;
use super::{preflight, refuse_if_stopped, rerun};
use crate::args::{Format, Global, Goal, Upgrade};
use crate::connection::Connection;
use crate::driver::Driver;
use crate::follow::{follow_deployment, is_for_one_of};
use crate::objects::{list_in, table_of};
use crate::{install, show};

struct Deployment {
    index: Index<MachineDeployment>,
    object: Cached<MachineDeployment>,
    /// Oldest first.
    machines: Vec<Cached<Machine>>,
    cluster: capi::Meta,
    policy: Policy,
}

pub async fn plan(global: &Global, goal: &mut Goal, name: &str) -> Result<ExitCode> {
    let connection = Connection::for_machines(global).await?;
    let deployment = Deployment::read(&connection, name, goal).await?;
    let mut preview = deployment.preview(&connection, goal, global.output).await??;
    preflight::for_machines(&connection, goal, &deployment.policy.spec.procedure, &mut preview).await?;
    match global.output {
        Some(format) => {
            rerun::explain(deployment.policy.rerun.as_ref());
            show::data(format, &preview)?;
        }
        None => show::plan(&deployment.title(), &preview, &deployment.remarks(), false),
    }
    Ok(ExitCode::from(u8::from(!preview.blockers.is_empty())))
}

pub async fn upgrade(global: &Global, args: &mut Upgrade, name: &str) -> Result<ExitCode> {
    let connection = Connection::for_machines(global).await?;
    let deployment = Deployment::read(&connection, name, &mut args.goal).await?;
    let goal = &args.goal;
    let (key, version) = (&deployment.object.id.key, deployment.policy.version.clone());
    let mut preview = deployment.preview(&connection, goal, None).await;
    if let (Ok(Ok(preview)), false) = (&mut preview, args.no_wait) {
        preflight::for_machines(&connection, goal, &deployment.policy.spec.procedure, preview).await?;
    }
    if let Ok(preview) = &preview {
        let preview = preview.as_ref().map_err(|refusal| anyhow!("{refusal}"))?;
        let at_rest = preview.nodes.is_empty()
            && deployment.object.meta.annotation(chain::WORKERS_NEED_UPGRADE).is_none()
            && deployment.object.machine_spec["version"] == version.to_string();
        let remarks = if at_rest { Vec::new() } else { deployment.remarks() };
        show::plan(&deployment.title(), preview, &remarks, global.output.is_some());
        if at_rest {
            if deployment.policy.exists {
                deployment.policy.withdraw(&connection).await?;
            }
            let problem = preview.blockers.first().map(ToString::to_string);
            if let Some(format) = global.output {
                show::deployment_data(format, &version, problem.as_deref(), &[])?;
            }
            return Ok(ExitCode::from(u8::from(problem.is_some())));
        }
        refuse_if_stopped(preview)?;
    } else {
        rerun::explain(deployment.policy.rerun.as_ref());
    }
    require_chain_kinds(&connection).await?;
    let driver =
        Driver::for_cluster(&connection, &key.beside(&deployment.object.cluster), &goal.agent, !args.no_wait)
            .await?;
    let driver = driver.with_queries(&goal.agent.queries, &deployment.policy.spec.procedure, args.no_wait)?;
    let alone = driver.other.is_none();
    let blocked = match preview {
        Ok(preview) => preview.is_ok_and(|preview| !preview.blockers.is_empty()),
        Err(error) if alone && !args.no_wait => return Err(error),
        // An operator may reach what a laptop cannot.
        Err(error) => {
            show::warning(&format!("there is no plan to show: {error}"));
            false
        }
    };
    if !args.yes && !show::confirm_upgrade(Some(&version), blocked).await? {
        bail!("not confirmed, so nothing was changed; --yes skips the question");
    }
    if alone {
        install::prepare(&connection).await?;
    }

    deployment.policy.store(&connection).await?;
    deployment.retry_stalled(&connection).await?;
    deployment.edit(&connection, &version.to_string()).await?;
    if args.no_wait {
        match global.output {
            Some(format) => show::deployment_data(format, &version, None, &[])?,
            None => show::line(format_args!("MachineDeployment {key} edited; `refit status` follows it")),
        }
        return Ok(ExitCode::SUCCESS);
    }
    let machines = deployment.machine_names();
    let exit = follow_deployment(&connection, &driver, key, &version, &machines, global.output).await?;
    if exit == ExitCode::SUCCESS {
        deployment.policy.withdraw(&connection).await?;
    }
    Ok(exit)
}

impl Deployment {
    async fn read(connection: &Connection, name: &str, goal: &mut Goal) -> Result<Self> {
        let key = Key::new(&connection.chosen_namespace, name);
        let (index, deployments) = table::<MachineDeployment>(connection, kinds::MACHINE_DEPLOYMENT).await?;
        let object = deployments.get(&key).cloned().with_context(|| {
            format!(
                "the namespace {} has no MachineDeployment {name:?}; name its namespace with -n",
                key.namespace
            )
        })?;
        let (_, clusters) = table::<capi::Cluster>(connection, kinds::CLUSTER).await?;
        if object.meta.is_paused() || clusters.get(&key.beside(&object.cluster)).is_some_and(|it| it.paused) {
            bail!(
                "the Cluster {} is paused, or {name} has the annotation {}; unpause it first",
                object.cluster,
                capi::names::PAUSED
            );
        }
        if object.meta.label("topology.cluster.x-k8s.io/owned").is_some() {
            bail!(
                "a ClusterClass owns {name} and would undo the edit; change the Cluster's version and use Refit's hooks"
            );
        }
        let (_, machines) = table::<Machine>(connection, kinds::MACHINE).await?;
        let own = machines
            .group(&object.cluster)
            .filter(|it| it.meta.label(capi::names::DEPLOYMENT_NAME) == Some(name));
        let mut machines: Vec<_> = own.filter(|machine| !machine.meta.is_deleting()).cloned().collect();
        machines.sort_by_key(|machine| machine.meta.creation_timestamp);
        let sets: BTreeSet<_> =
            machines.iter().filter_map(|it| Some(&it.meta.owner("MachineSet")?.uid)).collect();
        if sets.len() > 1 {
            bail!("Cluster API is in the middle of a rollout of {name}; let that finish first");
        }
        let policy = Policy::choose(connection, &object, goal).await?;
        let cluster =
            clusters.get(&key.beside(&object.cluster)).map(|it| it.meta.clone()).unwrap_or_default();
        Ok(Self { index, object, machines, cluster, policy })
    }

    /// The outer error says that the workload cluster cannot be read. A program that asked for `output` gets
    /// a plan even if the upgrade is refused.
    async fn preview(
        &self,
        connection: &Connection,
        goal: &Goal,
        output: Option<Format>,
    ) -> Result<Result<Preview, refit_upgrade::Refusal>> {
        let key = &self.object.id.key;
        let unreachable = |cause: String| anyhow!("cannot read the cluster {}: {cause}", self.object.cluster);
        let client = capi::connect_once(&connection.client, &key.beside(&self.object.cluster))
            .await
            .map_err(unreachable)?;
        let server = ServerVersion::read(&client).await.map_err(unreachable)?;
        let cluster = Cluster::new(&client, &connection.namespace);
        let state = cluster.read(server).await.map_err(|error| unreachable(describe(&error)))?;

        let mut spec = goal.spec(Some(&self.policy.version));
        let images = Api::<ConfigMap>::namespaced(connection.client.clone(), &key.namespace)
            .get_opt(chain::IMAGES)
            .await;
        let images = images.map_err(|error| connection.failure("read the ConfigMap of images", &error))?;
        if let Some(image) = images.and_then(|map| map.data?.remove(&self.policy.version.to_string())) {
            spec.procedure.source = format!("image:{}", image.trim()).parse()?;
        }
        // The machines of one MachineDeployment have the same labels.
        if let Some(machine) = self.machines.first() {
            let rules = kinds::MACHINE_DRAIN_RULE.index(&connection.client, Scope::namespace(&key.namespace));
            let rules = rules.list_if_served().await;
            let rules = rules.map_err(|error| connection.failure("list machinedrainrules", &error))?;
            drain_rules::add(
                &mut spec.procedure.drain,
                &rules,
                &key.namespace,
                &self.cluster,
                &machine.meta,
            )?;
        }
        let nodes: Vec<_> = self.machines.iter().filter_map(|machine| machine.node.as_deref()).collect();
        let updates = table_of::<NodeUpdate>(connection, Scope::namespace(&key.namespace)).await?;
        let owner = key.beside(&self.object.cluster);
        let mut preview = refit_upgrade::preview_machines(
            &spec,
            &state,
            &updates,
            &owner,
            &nodes,
            refit_runtime::clock::now(),
        );
        if let (Err(refusal), Some(format)) = (&preview, output) {
            show::data(format, &Preview::refused(&spec, &state, refusal))?;
        }
        if let Ok(preview) = &mut preview {
            preview.look_up(&spec, goal.agent.agent_image.as_deref(), &cluster).await;
        }
        Ok(preview)
    }

    fn machine_names(&self) -> Vec<String> {
        self.machines.iter().map(|machine| machine.name().to_owned()).collect()
    }

    fn title(&self) -> String {
        format!("{} (MachineDeployment {})", self.object.cluster, self.object.id.key)
    }

    fn remarks(&self) -> Vec<String> {
        let pause = if self.object.rollouts_paused && self.object.meta.annotation(chain::UNPAUSE).is_none() {
            "Its rollouts are paused, and stay so."
        } else {
            "Its rollouts are paused until every machine is upgraded."
        };
        let base = self.policy.base.iter().map(|name| format!(" The UpgradePolicy {name} applies."));
        let first = base.fold(pause.to_owned(), |text, more| text + &more);
        [first].into_iter().chain(self.policy.rerun.iter().map(|rerun| rerun.remark.clone())).collect()
    }

    async fn retry_stalled(&self, connection: &Connection) -> Result<()> {
        let (namespace, machines) = (&self.object.id.key.namespace, self.machine_names());
        for update in &list_in::<NodeUpdate>(connection, Scope::namespace(namespace)).await? {
            if is_for_one_of(update, &machines) && update.phase().health() == Health::Stalled {
                connection.delete_as_seen(update).await?;
            }
        }
        Ok(())
    }

    /// One write, so that Cluster API never sees the new version unpaused. The controller unpauses.
    async fn edit(&self, connection: &Connection, version: &str) -> Result<()> {
        let Key { namespace, name } = &self.object.id.key;
        let mut annotations =
            json!({chain::WORKERS_NEED_UPGRADE: "true", names::PROBLEM: null, names::STALLED: null});
        if !self.object.rollouts_paused {
            annotations[chain::UNPAUSE] = json!("true");
        }
        let patch = Patch::Merge(json!({
            "metadata": {"uid": self.object.id.uid, "annotations": annotations},
            "spec": {"paused": true, "template": {"spec": {"version": version}}},
        }));
        let api = Api::<DynamicObject>::namespaced_with(
            connection.client.clone(),
            namespace,
            self.index.resource(),
        );
        // By this, `refit uninstall` tells Refit's request from anyone else's.
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let patched = api.patch(name, &params, &patch).await;
        patched.map(drop).map_err(|error| connection.failure("edit the MachineDeployment", &error))
    }
}

async fn table<T: View>(connection: &Connection, kind: kinds::Kind) -> Result<(Index<T>, Table<T>)> {
    let index = kind.index(&connection.client, Scope::namespace(&connection.chosen_namespace));
    match index.list().await {
        Ok(table) => Ok((index, table)),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!(
                "{} does not run Cluster API; choose the management cluster with --context",
                connection.cluster
            )
        }
        Err(error) => Err(connection.failure(&format!("list {}s", kind.name()), &error)),
    }
}

/// They are another project's, so Refit does not install them unasked.
async fn require_chain_kinds(connection: &Connection) -> Result<()> {
    let served = match connection
        .client
        .list_api_group_resources(&format!("{}/{}", chain::GROUP, chain::VERSION))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => {
            listed.map_err(|error| connection.failure("look for EKS Anywhere's kinds", &error))?.resources
        }
    };
    if !eks_anywhere::crds()
        .iter()
        .all(|crd| served.iter().any(|it| crd["spec"]["names"]["plural"] == it.name))
    {
        bail!(
            "this needs EKS Anywhere's three upgrade kinds; install them with `refit crds --eks-anywhere | kubectl apply -f -`"
        );
    }
    Ok(())
}
