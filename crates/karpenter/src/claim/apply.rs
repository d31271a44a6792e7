//! Performs a claim's effects.

use std::sync::Arc;

use jiff::Timestamp;
use refit_azure::{Error as AzureError, Reason};
use refit_runtime::{Error, Identity, Writer};
use serde_json::json;

use super::ClaimController;
use super::effect::Annotations;
use super::inventory::Refusal;
use super::plan::LONGEST_RETRY;
use super::update::Update;
use crate::agenda::{backoff, later};

/// How many updates may be between their check and their write. The rest wait before the check, so
/// that a long line for Azure's write allowance does not age it.
pub const CONCURRENT_CHECKS: usize = 16;

impl ClaimController {
    /// Pins the claim but not its version: what it records stays true whatever else changed meanwhile.
    pub(super) async fn annotate(
        &self,
        claim: &Identity,
        annotations: &Annotations,
        writer: &Writer,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": claim.uid, "annotations": annotations}});
        writer.update(&self.claims, "patch", crate::merge_patch(&self.claims, &claim.key, patch)).await
    }

    pub(super) async fn update(
        &self,
        claim: &Identity,
        update: &Update,
        intent: &Annotations,
        writer: &Writer,
    ) -> Result<(), Error> {
        let (observer, refused) = (&self.observer, |error: AzureError| self.refused(claim, update, &error));
        let place = self.checks.acquire().await;
        // A PATCH replaces all tags, and only VMs and machines take `If-Match`.
        let current = observer.read(&claim.key, &update.resource).await.map_err(refused)?;
        let current = current.filter(|current| update.applies_to(current));
        let current = current.ok_or_else(|| Error::Outdated("it changed since it was read".to_owned()))?;
        if !intent.is_empty() {
            self.annotate(claim, intent, writer).await?;
        }
        let progress = writer.elsewhere(observer.azure.begin(&update.request(&current))).await?;
        drop(place);
        observer.azure.wait(progress.map_err(refused)?).await.map_err(refused)?;
        observer.with_notes(claim, |notes| {
            notes.record(&update.resource, Ok(Some(Arc::new(update.outcome()))), Timestamp::now());
            notes.refusal.take_if(|refusal| refusal.update.resource == update.resource);
        });
        Ok(())
    }

    fn refused(&self, claim: &Identity, update: &Update, error: &AzureError) -> Error {
        let failures = self.observer.with_notes(claim, |notes| {
            let failures = notes.refusal.as_ref().map_or(0, |refusal| refusal.failures).saturating_add(1);
            let wait = backoff(failures, LONGEST_RETRY).max(error.retry_after().unwrap_or_default());
            notes.refusal =
                Some(Refusal { update: update.clone(), failures, until: later(Timestamp::now(), wait) });
            failures
        });
        let is_routine = matches!(error, AzureError::Throttled { .. })
            || (failures == 1 && matches!(error.reason(), Reason::Outdated | Reason::NotFound));
        if is_routine { Error::Outdated(error.to_string()) } else { Error::Failed(error.to_string()) }
    }
}
