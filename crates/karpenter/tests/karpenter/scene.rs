//! What every scene starts from.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::events::v1::Event;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use refit_azure::{Connector, Variables};
use refit_karpenter::{Family, Kinds, Mode, Options, Report, Settings};
use refit_runtime::{Executor, Family as _, Leadership, Metrics};
use refit_sandbox::azure::{Azure, Request};
use refit_sandbox::karpenter::{CLASS_HASH_VERSION, Karpenter, Launch, NODE_CLAIM, NODE_CLASS, UPDATE_HASH};
use refit_sandbox::{ControlPlane, Controllers, ForeignKind, User, confined, install_roles, wait_until};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::subscriber::DefaultGuard;

pub struct Stage {
    plane: ControlPlane,
}

impl Stage {
    pub async fn bare() -> Result<Self> {
        let plane = ControlPlane::start(Controllers::None).await?;
        install_roles(&plane.client(), "refit-system").await?;
        Ok(Self { plane })
    }

    pub async fn with_crds() -> Result<Self> {
        let stage = Self::bare().await?;
        ForeignKind::install(&stage.plane.client(), &[NODE_CLASS, NODE_CLAIM]).await?;
        Ok(stage)
    }

    /// Removes what the last scene left.
    pub async fn next_scene(&self) -> Result<Scene<'_>> {
        let karpenter = Karpenter::new(&self.plane.client(), Azure::start().await?)?;
        for api in [&karpenter.claims, &karpenter.classes] {
            for object in api.list(&ListParams::default()).await.into_iter().flatten() {
                patch(api, &object.name_any(), json!({"metadata": {"finalizers": null}})).await?;
                // One that was waiting for its finalizers is gone already.
                drop(api.delete(&object.name_any(), &DeleteParams::default()).await);
            }
        }
        events(&self.plane).delete_collection(&DeleteParams::default(), &ListParams::default()).await?;

        let log = tempfile::NamedTempFile::new()?;
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen()?).finish();
        let options =
            Options { mode: Mode::Own, audit_interval: Duration::from_millis(150), ..Options::default() };
        Ok(Scene {
            plane: &self.plane,
            variables: karpenter.variables(&Launch::default()),
            karpenter,
            options,
            running: None,
            _logging: tracing::subscriber::set_default(subscriber),
            log,
        })
    }
}

pub struct Scene<'a> {
    pub plane: &'a ControlPlane,
    pub karpenter: Karpenter,
    pub options: Options,
    variables: Vec<(String, String)>,
    running: Option<(Arc<Family>, JoinHandle<()>)>,
    _logging: DefaultGuard,
    log: tempfile::NamedTempFile,
}

impl Scene<'_> {
    pub fn azure(&self) -> &Azure {
        &self.karpenter.azure
    }

    /// For the next start.
    pub fn set(&mut self, variable: &str, value: impl Into<String>) {
        self.variables.push((variable.to_owned(), value.into()));
    }

    /// Creates the class `default`, and sets the variables, that ask for `goal`.
    pub async fn want(&mut self, goal: &Launch) -> Result<()> {
        self.set("NODE_IDENTITIES", goal.node_identities());
        self.karpenter.create_class("default", goal.class_spec()).await
    }

    /// Kills the Refit that runs, if one does, and starts another.
    pub async fn start(&mut self) -> Result<()> {
        self.start_with(Leadership::unopposed(), false).await
    }

    pub async fn start_with(&mut self, leadership: Leadership, dry_run: bool) -> Result<()> {
        self.kill().await;
        let (client, (azure, settings)) = (self.client().await?, self.connect()?);
        let family = Arc::new(Family::new(&client, azure, settings));
        let executor = Executor::new(client, leadership, Metrics::default()).dry_run(dry_run);
        let task = tokio::spawn(Arc::clone(&family).run(executor, CancellationToken::new()));
        self.running = Some((family, task));
        Ok(())
    }

    pub async fn kill(&mut self) {
        if let Some((_, task)) = self.running.take() {
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
        }
    }

    pub fn family(&self) -> &Family {
        &self.running.as_ref().unwrap().0
    }

    /// With the chart's role.
    pub async fn client(&self) -> Result<Client> {
        let kubeconfig = confined(&self.plane.kubeconfig(User::Refit), &["karpenter"])?;
        let kubeconfig = kube::config::Kubeconfig::read_from(kubeconfig)?;
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &kube::config::KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(refit_runtime::client::connect(config)?)
    }

    fn connect(&self) -> Result<(refit_azure::Client, Settings)> {
        let variables: Variables = self.variables.iter().cloned().collect();
        Ok((
            Connector::new(&variables)?.connect_from(&variables)?,
            Settings::from_variables(self.options, &variables)?,
        ))
    }

    /// What `refit status` shows.
    pub async fn report(&self) -> Result<Option<Report>> {
        let (azure, settings) = self.connect()?;
        let Some(kinds) = Kinds::list(&self.client().await?).await? else { return Ok(None) };
        Ok(Some(kinds.report(Some((&azure, &settings))).await))
    }

    pub async fn claim(&self, name: &str) -> Result<Value> {
        Ok(json!(self.karpenter.claims.get(name).await?))
    }

    pub async fn class(&self, name: &str) -> Result<Value> {
        Ok(json!(self.karpenter.classes.get(name).await?))
    }

    pub async fn hash_of(&self, claim: &str) -> Result<Value> {
        Ok(self.claim(claim).await?["metadata"]["annotations"][UPDATE_HASH].take())
    }

    pub async fn until_hash(&self, claim: &str, hash: &str) -> Result<()> {
        wait_until(&format!("{claim} has the hash {hash}"), async || {
            let found = self.hash_of(claim).await?;
            ensure!(found == hash, "it has {found}");
            Ok(())
        })
        .await
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    pub async fn until_logged(&self, text: &str) -> Result<()> {
        wait_until(&format!("the log says {text:?}"), async || self.log().contains(text)).await
    }

    /// Returns the event's note.
    pub async fn until_event(&self, object: &str, reason: &str) -> Result<String> {
        let fields = ListParams::default().fields(&format!("regarding.name={object},reason={reason}"));
        let find = async || events(self.plane).list(&fields).await.ok()?.items.pop()?.note;
        wait_until(&format!("{object} has an event {reason}"), find).await
    }

    /// Azure's, as "METHOD name-of-type/name".
    pub fn writes(&self) -> Vec<String> {
        let brief = |request: Request| {
            let resource = request.path.trim_end_matches("/providers/Microsoft.Resources/tags/default");
            let last: Vec<_> = resource.rsplitn(3, '/').collect();
            format!("{} {}/{}", request.method, last[1], last[0])
        };
        self.azure().requests().into_iter().filter(Request::is_write).map(brief).collect()
    }

    /// Returns once a whole audit has begun after now, and its findings have had until the next to show.
    pub async fn after_audits(&self) -> Result<()> {
        let is_audit = |request: &&Request| {
            request.is_listing()
                && ["/virtualMachines", "/machines"].iter().any(|end| request.path.ends_with(end))
        };
        let audits = || self.azure().requests().iter().filter(is_audit).count();
        let before = audits();
        wait_until("three more audits have begun", async || audits() >= before + 3).await
    }

    /// Refit comes to rest, and stays there even after a restart.
    pub async fn verify_at_rest(&mut self) -> Result<()> {
        wait_until("the bookkeeping is done", async || self.bookkeeping().await).await?;
        wait_until("the last operations and events are over", async || self.quiet_audits().await).await?;
        self.kill().await;
        let log = self.plane.request_log(User::Refit).from_now()?;
        self.start().await?;
        self.quiet_audits().await?;
        assert_eq!(log.writes()?, []);
        Ok(())
    }

    /// What Refit writes when it first meets a class or a claim.
    async fn bookkeeping(&self) -> Result<()> {
        let class = self.class("default").await?;
        if self.options.mode == Mode::Own {
            let is_hashed = class["metadata"]["annotations"][CLASS_HASH_VERSION].is_string();
            let ready = class["status"]["conditions"].as_array().and_then(|all| all.last());
            let is_current =
                ready.is_some_and(|it| it["observedGeneration"] == class["metadata"]["generation"]);
            ensure!(is_hashed && is_current, "the class is {class}");
        }
        let names: Vec<_> =
            class["spec"]["tags"].as_object().into_iter().flat_map(|tags| tags.keys()).collect();
        let record = (!names.is_empty()).then(|| json!(names).to_string());
        for claim in self.karpenter.claims.list(&ListParams::default()).await? {
            ensure!(claim.annotations().get("refit.dev/managed-tags") == record.as_ref(), "{claim:?}");
        }
        Ok(())
    }

    /// Through some audits, Refit writes nothing and asks Azure for no single instance.
    async fn quiet_audits(&self) -> Result<()> {
        self.azure().clear_requests();
        let log = self.plane.request_log(User::Refit).from_now()?;
        self.after_audits().await?;
        let mut requests = self.azure().requests();
        requests.retain(|request| !request.is_listing() && !request.path.contains("/subnets/"));
        let writes = log.writes()?;
        ensure!(requests.is_empty() && writes.is_empty(), "{requests:#?} {writes:#?}");
        Ok(())
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, task)| task.abort());
        // Shown only if the test fails.
        eprint!("{}", self.log());
    }
}

fn events(plane: &ControlPlane) -> Api<Event> {
    Api::namespaced(plane.client(), "default")
}

pub async fn patch(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<()> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

pub async fn patch_status(api: &Api<DynamicObject>, name: &str, status: Value) -> Result<()> {
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    Ok(())
}

pub fn with_identities(identities: &[&'static str]) -> Launch {
    Launch { identities: identities.to_vec(), ..Launch::default() }
}

pub fn with_tags(tags: &[(&'static str, &'static str)]) -> Launch {
    Launch { tags: tags.to_vec(), ..Launch::default() }
}
