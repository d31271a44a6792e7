//! The Jobs that run users' hooks.

use std::time::Duration;

use k8s_openapi::api::batch::v1::{CronJob, Job, JobStatus, JobTemplateSpec};
use k8s_openapi::api::core::v1::EnvVar;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::core::ObjectMeta;
use refit_api::{Hook, names};
use refit_protocol::{printable, shortened};
use refit_runtime::{Error, View, Writer};
use serde::Deserialize;

use super::Cluster;

/// Long enough to read its logs. A shorter time in the template could remove a Job before Refit saw its end.
const KEPT_SECONDS: i32 = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct HookJob {
    /// The UID of its NodeUpdate.
    pub update: Option<String>,
    /// `None` while it runs.
    pub outcome: Option<Result<(), String>>,
}

impl View for HookJob {
    fn group(&self) -> Option<&str> {
        self.update.as_deref()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: ObjectMeta,
    status: JobStatus,
}

impl From<Wire> for HookJob {
    fn from(Wire { metadata, status }: Wire) -> Self {
        let mut holding = status.conditions.into_iter().flatten().filter(|it| it.status == "True");
        let outcome = holding.find_map(|condition| match &*condition.type_ {
            "Complete" => Some(Ok(())),
            "Failed" => Some(Err(shortened(&printable(&condition.message.unwrap_or_default()), 300))),
            _ => None,
        });
        Self { update: metadata.labels.and_then(|mut labels| labels.remove(names::AGENT_FOR)), outcome }
    }
}

/// One run of a hook.
#[derive(Clone, Debug, PartialEq)]
pub struct HookRun {
    pub name: String,
    pub hook: Hook,
    pub node: String,
    pub update_uid: String,
    pub owner: Option<OwnerReference>,
    pub variables: [(&'static str, String); 4],
}

impl HookRun {
    fn job(&self, JobTemplateSpec { metadata, spec }: JobTemplateSpec) -> Job {
        let ObjectMeta { labels, annotations, .. } = metadata.unwrap_or_default();
        let mut labels = labels.unwrap_or_default();
        labels.insert(names::AGENT_FOR.to_owned(), self.update_uid.clone());

        let mut spec = spec.unwrap_or_default();
        let timeout = i64::try_from(Duration::from(self.hook.timeout).as_secs()).unwrap_or(i64::MAX);
        spec.active_deadline_seconds =
            Some(spec.active_deadline_seconds.map_or(timeout, |own| own.min(timeout)));
        spec.ttl_seconds_after_finished = Some(KEPT_SECONDS);
        let pod_labels = spec.template.metadata.get_or_insert_default().labels.get_or_insert_default();
        pod_labels.insert(names::HOOK_FOR.to_owned(), self.update_uid.clone());
        let pod = spec.template.spec.get_or_insert_default();
        if self.hook.on_node {
            pod.node_name = Some(self.node.clone());
        }
        for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
            let told = self.variables.iter().map(|(name, value)| EnvVar {
                name: (*name).to_owned(),
                value: Some(value.clone()),
                value_from: None,
            });
            // Refit's come first, so that the template's own can refer to them.
            let own = container.env.take().into_iter().flatten();
            let own = own.filter(|own| self.variables.iter().all(|(name, _)| own.name != *name));
            container.env = Some(told.chain(own).collect());
        }
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            labels: Some(labels),
            annotations,
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        Job { metadata, spec: Some(spec), status: None }
    }
}

impl Cluster {
    pub(crate) async fn start_hook(&self, run: &HookRun, writer: &Writer) -> Result<(), Error> {
        let template = self.hook_template(&run.hook).await?.map_err(Error::Failed)?;
        writer.create(&self.hooks, &self.agent_namespace, &run.job(template)).await
    }

    /// The inner error says that it is missing, and what to do.
    pub(crate) async fn hook_template(
        &self,
        hook: &Hook,
    ) -> Result<Result<JobTemplateSpec, String>, kube::Error> {
        let (namespace, name) = (&self.agent_namespace, &hook.cron_job);
        let found = Api::<CronJob>::namespaced(self.nodes.client().clone(), namespace).get_opt(name).await?;
        let template = found.and_then(|cron_job| cron_job.spec).map(|spec| spec.job_template);
        Ok(template.ok_or_else(|| missing_hook(namespace, hook)))
    }
}

pub fn missing_hook(namespace: &str, hook: &Hook) -> String {
    format!("the hook's CronJob {namespace}/{} does not exist; create it, with suspend: true", hook.cron_job)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_job_is_its_template_told_the_node_and_bounded_in_time() {
        let run = HookRun {
            name: "job".into(),
            hook: Hook { on_node: true, ..Hook::new("check".into()) },
            node: "w1".into(),
            update_uid: "uid".into(),
            owner: None,
            variables: ["A", "B", "C", "D"].map(|name| (name, "told".into())),
        };
        let container =
            json!({"name": "c", "env": [{"name": "OWN", "value": "$(A)"}, {"name": "B", "value": "own"}]});
        let template = json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": {"containers": [container]}}}});
        let spec = run.job(from_value(template).unwrap()).spec.unwrap();
        assert_eq!((spec.active_deadline_seconds, spec.ttl_seconds_after_finished), (Some(600), Some(86400)));
        assert_eq!(spec.template.metadata.unwrap().labels.unwrap()[names::HOOK_FOR], "uid");
        let pod = spec.template.spec.unwrap();
        let variables = pod.containers[0].env.iter().flatten();
        let variables: Vec<_> =
            variables.map(|it| format!("{}={}", it.name, it.value.as_ref().unwrap())).collect();
        assert_eq!(variables, ["A=told", "B=told", "C=told", "D=told", "OWN=$(A)"]);
        assert_eq!(pod.node_name.as_deref(), Some("w1"));
    }
}
