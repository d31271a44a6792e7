//! Which API version of a kind to use. Other projects' kinds differ from cluster to cluster.

use std::sync::atomic::{AtomicUsize, Ordering};

use kube::Client;
use kube::core::{ApiResource, GroupVersionKind, Status};

pub(super) struct Versions {
    /// In order of preference, and never empty.
    known: Vec<ApiResource>,
    served: AtomicUsize,
}

impl Versions {
    pub fn fixed(resource: ApiResource) -> Self {
        Self { known: vec![resource], served: AtomicUsize::new(0) }
    }

    pub fn any_of(group: &str, kind: &str, plural: &str, versions: &[&str]) -> Self {
        assert!(!versions.is_empty(), "{kind} needs a version");
        let resource = |version: &&str| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
        };
        Self { known: versions.iter().map(resource).collect(), served: AtomicUsize::new(0) }
    }

    pub fn current(&self) -> &ApiResource {
        &self.known[self.served.load(Ordering::Relaxed)]
    }

    /// Only a 404 means that a version is absent. Any other failure leaves the question open.
    pub async fn discover(&self, client: &Client) -> Result<(), kube::Error> {
        if self.known.len() == 1 {
            return Ok(());
        }
        for (place, resource) in self.known.iter().enumerate() {
            match client.list_api_group_resources(&resource.api_version).await {
                Ok(group) if group.resources.iter().any(|served| served.name == resource.plural) => {
                    self.served.store(place, Ordering::Relaxed);
                    return Ok(());
                }
                Err(error) if !matches!(&error, kube::Error::Api(status) if status.code == 404) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        let message = format!("no known version of {} is served", self.current().kind);
        Err(kube::Error::Api(Status::failure(&message, "NotFound").with_code(404).boxed()))
    }
}
