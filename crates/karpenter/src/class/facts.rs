//! What a class's status depends on besides the class, and how each part is read. Classes share the answers.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use refit_azure::model::{DiskEncryptionSet, NodeImageVersion, Resource, Subnet};
use refit_azure::{Reason, ResourceId};
use refit_runtime::describe;

use super::images::{Definition, latest_in_community};
use crate::agenda::{Failure, Reading, later};
use crate::settings::ClassSettings;

/// Longer than any answer is trusted.
const KEPT_FOR: Duration = Duration::from_hours(4 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    ServerVersion,
    /// A new Kubernetes version makes a new question, because it may need an image published since.
    CommunityImage {
        definition: Definition,
        kubernetes: String,
    },
    SharedImages {
        kubernetes: String,
    },
    Subnet(ResourceId),
    EncryptionSet(ResourceId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The API server's, or an image's latest.
    Version(String),
    NoVersion,
    Images(Vec<NodeImageVersion>),
    Readable,
}

#[derive(Debug, Default)]
pub struct Facts(HashMap<Question, Reading<Answer>>);

impl Facts {
    pub fn get(&self, question: &Question) -> Option<&Reading<Answer>> {
        self.0.get(question)
    }

    pub fn record(&mut self, question: Question, answer: Result<Answer, Failure>, now: Timestamp) {
        self.0.retain(|_, reading| later(reading.at, KEPT_FOR) > now);
        let reading = Reading::after(self.get(&question), answer, now);
        self.0.insert(question, reading);
    }
}

pub struct Sources<'a> {
    pub cluster: &'a kube::Client,
    pub azure: &'a refit_azure::Client,
    pub settings: &'a ClassSettings,
}

impl Sources<'_> {
    pub async fn answer(&self, question: &Question) -> Result<Answer, Failure> {
        let (subscription, location) = (self.settings.node_group.subscription(), &self.settings.location);
        match question {
            Question::ServerVersion => match self.cluster.apiserver_version().await {
                Ok(info) => Ok(Answer::Version(info.git_version.trim_start_matches('v').to_owned())),
                Err(error) => Err(Failure { reason: Reason::Other, text: describe(&error) }),
            },
            Question::CommunityImage { definition: Definition { gallery, name, .. }, .. } => {
                let versions =
                    self.azure.community_image_versions(subscription, location, gallery.community_name, name);
                Ok(latest_in_community(&versions.await?)
                    .map_or(Answer::NoVersion, |name| Answer::Version(name.into())))
            }
            Question::SharedImages { .. } => {
                Ok(Answer::Images(self.azure.node_image_versions(subscription, location).await?))
            }
            Question::Subnet(id) => self.readable::<Subnet>(id).await,
            Question::EncryptionSet(id) => self.readable::<DiskEncryptionSet>(id).await,
        }
    }

    /// Absence counts as a failure, so that it is checked again soon.
    async fn readable<R: Resource>(&self, id: &ResourceId) -> Result<Answer, Failure> {
        let absent = || Failure { reason: Reason::NotFound, text: format!("{id} does not exist") };
        self.azure.get::<R>(id).await?.map(|_| Answer::Readable).ok_or_else(absent)
    }
}
