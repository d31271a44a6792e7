//! Reads. Only Azure's own word makes a resource absent, and a listing is whole or an error.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::{Call, Client, Reply};
use crate::model::{
    CommunityImageVersion, NodeImageVersion, Resource, ScaleSet, ScaleSetInstance, Sku, VirtualMachine,
    decode, malformed,
};
use crate::pacing::Target;
use crate::{Error, Reason, ResourceId};

/// A throttled page is asked for again, so that a busy subscription does not cost the pages before it.
const PAGE_ATTEMPTS: usize = 3;
/// Far more than a subscription can hold, so only links that never end reach it.
const MOST_PAGES: usize = 10_000;
const LARGEST_LISTING: usize = 256 << 20;
/// In a row. A filter can leave some pages empty.
const MOST_EMPTY_PAGES: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
    next_link: Option<String>,
}

/// How far a listing has come.
#[derive(Default)]
pub(super) struct Trail {
    links: HashSet<String>,
    bytes: usize,
    empty_pages: usize,
}

impl Trail {
    /// Whether to go on to `link`, from a page of that many items and bytes.
    pub fn follow(&mut self, link: String, items: usize, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        self.empty_pages = if items == 0 { self.empty_pages + 1 } else { 0 };
        if self.bytes > LARGEST_LISTING {
            Err(Error::Malformed(format!("a listing is larger than {} MiB", LARGEST_LISTING >> 20)))
        } else if !self.links.insert(link)
            || self.links.len() > MOST_PAGES
            || self.empty_pages > MOST_EMPTY_PAGES
        {
            Err(Error::Malformed("the pages of a listing never end".to_owned()))
        } else {
            Ok(())
        }
    }
}

impl Client {
    /// `None` only if Azure says that it does not exist.
    pub async fn get<R: Resource>(&self, id: &ResourceId) -> Result<Option<R>, Error> {
        if id.kind() != Some(R::KIND) {
            return Err(Error::Invalid(format!("{id} is not a {}", R::KIND.type_name())));
        }
        let url = self.url(id.as_str(), R::KIND);
        match self.send(&Call { url, target: Target::One(R::KIND), about: id, write: None }).await {
            Ok(reply) => decode(&reply.body).map(Some),
            Err(error) if error.reason() == Reason::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Everything of one kind under `parent`: a group's VMs, a VM's extensions, a pool's machines.
    /// A missing parent is an error whose reason is [`Reason::NotFound`].
    pub async fn list<R: Resource>(&self, parent: &ResourceId) -> Result<Vec<R>, Error> {
        self.pages(parent, self.listing::<R>(parent)?).await
    }

    /// The instances of a Uniform set or the VMs of a Flexible one, under IDs that can be read and deleted.
    pub async fn members(&self, scale_set: &ScaleSet) -> Result<Vec<VirtualMachine>, Error> {
        let id = &scale_set.id;
        if !scale_set.is_flexible() {
            let instances: Vec<ScaleSetInstance> = self.list(id).await?;
            return Ok(instances.into_iter().map(|instance| instance.0).collect());
        }
        let group = ResourceId::of_group(id.subscription(), id.resource_group().unwrap_or_default())?;
        let mut vms: Vec<VirtualMachine> =
            self.list_where(&group, "'virtualMachineScaleSet/id'", id.as_str()).await?;
        // Members get deleted, so a server that ignored the filter must not make every VM one.
        vms.retain(|vm| vm.properties.virtual_machine_scale_set.as_ref().is_some_and(|set| set.id == *id));
        Ok(vms)
    }

    /// The reply runs to megabytes and seldom changes, so keep it.
    pub async fn vm_sizes(&self, subscription: &str, location: &str) -> Result<Vec<Sku>, Error> {
        let subscription = ResourceId::of_subscription(subscription)?;
        let mut skus: Vec<Sku> = self.list_where(&subscription, "location", location).await?;
        skus.retain(|sku| sku.resource_type.eq_ignore_ascii_case("virtualMachines"));
        Ok(skus)
    }

    pub async fn community_image_versions(
        &self,
        subscription: &str,
        location: &str,
        gallery: &str,
        image: &str,
    ) -> Result<Vec<CommunityImageVersion>, Error> {
        let region = region(subscription, "Microsoft.Compute", location)?;
        let gallery = ResourceId::joined(&format!("{region}/communityGalleries"), gallery)?;
        self.list(&ResourceId::joined(&format!("{gallery}/images"), image)?).await
    }

    /// The images in AKS's shared galleries.
    pub async fn node_image_versions(
        &self,
        subscription: &str,
        location: &str,
    ) -> Result<Vec<NodeImageVersion>, Error> {
        self.list(&region(subscription, "Microsoft.ContainerService", location)?).await
    }

    async fn list_where<R: Resource>(
        &self,
        parent: &ResourceId,
        field: &str,
        value: &str,
    ) -> Result<Vec<R>, Error> {
        let mut url = self.listing::<R>(parent)?;
        url.query_pairs_mut().append_pair("$filter", &format!("{field} eq '{}'", value.replace('\'', "''")));
        self.pages(parent, url).await
    }

    fn listing<R: Resource>(&self, parent: &ResourceId) -> Result<Url, Error> {
        Ok(self.url(&parent.collection(R::KIND)?, R::KIND))
    }

    async fn pages<R: Resource>(&self, parent: &ResourceId, url: Url) -> Result<Vec<R>, Error> {
        let mut call = Call { url, target: Target::List(R::KIND), about: parent, write: None };
        let (mut items, mut trail) = (Vec::new(), Trail::default());
        loop {
            let reply = self.page(&call).await.map_err(|error| match error.reason() {
                // It must not pass for a missing parent.
                Reason::NotFound if !trail.links.is_empty() => {
                    Error::Malformed(format!("a page is missing: {error}"))
                }
                _ => error,
            })?;
            let page: Page = serde_json::from_slice(&reply.body).map_err(|cause| malformed(&cause))?;
            for item in &page.value {
                items.push(decode(item.get().as_bytes())?);
            }
            let Some(link) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(items) };
            call.url = self.cloud().link(&link)?;
            trail.follow(link, page.value.len(), reply.body.len())?;
        }
    }

    async fn page(&self, call: &Call<'_>) -> Result<Reply, Error> {
        for _ in 1..PAGE_ATTEMPTS {
            match self.send(call).await {
                // The pacer sits out a short pause, and fails at once in a long one.
                Err(Error::Throttled { .. }) => {}
                outcome => return outcome,
            }
        }
        self.send(call).await
    }
}

fn region(subscription: &str, provider: &str, location: &str) -> Result<ResourceId, Error> {
    let subscription = ResourceId::of_subscription(subscription)?;
    Ok(ResourceId::joined(&format!("{subscription}/providers/{provider}/locations"), location)?)
}
