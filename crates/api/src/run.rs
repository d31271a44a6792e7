use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use refit_protocol::Version;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterUpgrade, NodeUpdate, Procedure, names};

/// One attempt at startedVersion and at its goals, on one selection of nodes. Canaries, promotion, consents and a rollback
/// belong to it. A new version, goal, selector or `refit.dev/run` annotation begins the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    /// What its NodeUpdates have as spec.run, and what `refit.dev/promoted` takes.
    pub id: String,
    /// How many runs this ClusterUpgrade has begun.
    pub number: u32,
    /// What it maintains, spelled like the flags of `refit maintain`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub goals: Vec<String>,
    /// True once spec.every has passed or its maintenance is retried, so that the next run begins.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    /// The selector that it began with.
    pub node_selector: LabelSelector,
    /// The annotation `refit.dev/run` that it began with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The annotation `refit.dev/promoted` that was given for the run before, and so does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_promotion: Option<String>,
    /// True once it has succeeded. From then on a command's drain.force and drain.deleteEmptyDirData do
    /// not reach nodes that join.
    pub succeeded: bool,
    /// The releases on its way that spec.via does not name, as the source or the cluster gave them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::versions")]
    pub via: Vec<Version>,
    /// Why the source has not named the rest. It is asked again after a retry or an edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<Unanswered>,
    /// The version of the canaries that await promotion, if it is one on the way. `refit.dev/promoted` then
    /// takes ID/VERSION.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub canary_version: Option<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Unanswered {
    /// Identifies what was asked, and of which node.
    pub question: String,
    /// What went wrong.
    pub message: String,
}

impl Run {
    /// What `refit.dev/promoted` takes for the canaries that wait now.
    pub fn promotion(&self) -> String {
        self.promotion_at(self.canary_version.as_ref())
    }

    fn promotion_at(&self, on_the_way: Option<&Version>) -> String {
        on_the_way.map_or_else(|| self.id.clone(), |version| format!("{}/{version}", self.id))
    }
}

impl ClusterUpgrade {
    /// The last run that began. Schema revision 2 stored only its version, which is then its ID.
    pub fn run(&self) -> Option<Run> {
        let status = self.status.as_ref()?;
        status.run.clone().or_else(|| {
            Some(Run {
                id: status.started_version.as_ref()?.to_string(),
                node_selector: self.spec.node_selector.clone(),
                succeeded: status.phase == crate::RolloutPhase::Succeeded,
                ..Run::default()
            })
        })
    }

    /// Whether the last run is for what the object asks now.
    pub fn has_begun(&self) -> bool {
        let version = self.status.as_ref().and_then(|status| status.started_version.as_ref());
        version == self.spec.version.as_ref()
            && self.run().is_some_and(|run| {
                !run.expired
                    && run.goals == self.spec.goals()
                    && run.node_selector == self.spec.node_selector
                    && run.request.as_ref() == self.request()
            })
    }

    /// The run for what the object asks now, whether it has begun or not.
    pub fn requested_run(&self) -> Run {
        let promotion = self.annotations().get(names::PROMOTED);
        let last = self.run();
        if let Some(mut run) = last.clone().filter(|_| self.has_begun()) {
            run.earlier_promotion.take_if(|earlier| Some(&*earlier) != promotion);
            return run;
        }
        let is_carried = |it: &String| last.iter().any(|run| run.earlier_promotion.as_ref() == Some(it));
        let number = last.as_ref().map_or(1, |run| run.number.saturating_add(1));
        let version = self.status.as_ref().and_then(|status| status.started_version.as_ref()?.exact());
        Run {
            goals: self.spec.goals(),
            id: format!("{:.8}-{number}", self.metadata.uid.as_deref().unwrap_or_default()),
            number,
            node_selector: self.spec.node_selector.clone(),
            request: self.request().cloned(),
            earlier_promotion: promotion
                .filter(|it| it.parse().is_ok_and(|it| Some(&it) == version) || is_carried(it))
                .cloned(),
            ..Run::default()
        }
    }

    /// Whether `update` belongs to the last run that began, which is all that a rollback undoes.
    pub fn last_run_has(&self, update: &NodeUpdate) -> bool {
        self.owns(update) && self.run().is_some_and(|run| update.is_of_run(&run.id))
    }

    /// Whether a person has accepted the canaries that the status has last named.
    pub fn is_promoted(&self) -> bool {
        self.is_promoted_at(self.requested_run().canary_version.as_ref())
    }

    /// Whether a person has accepted the requested run's canaries at a version on the way, or else at its last.
    pub fn is_promoted_at(&self, on_the_way: Option<&Version>) -> bool {
        let run = self.requested_run();
        let version = on_the_way.or(self.spec.exact_version());
        let names_version = version.is_some() && names::version_in(self, names::PROMOTED).as_ref() == version;
        self.annotations().get(names::PROMOTED) == Some(&run.promotion_at(on_the_way))
            || (names_version && run.earlier_promotion.is_none())
    }

    /// For a node that starts now. A manifest's consents are a standing policy; a command's end with its run.
    pub fn procedure(&self) -> Procedure {
        let mut procedure = self.spec.procedure.clone();
        let run = self.requested_run();
        // Schema revision 2 knew a command's object only by its name.
        let is_commands =
            run.request.is_some() || (run.number == 0 && self.name_any() == names::COMMANDS_UPGRADE);
        if is_commands && run.succeeded {
            procedure.drain.force = false;
            procedure.drain.delete_empty_dir_data = false;
        }
        procedure
    }

    fn request(&self) -> Option<&String> {
        self.annotations().get(names::RUN)
    }
}
