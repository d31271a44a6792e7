//! Performs a claim's effects.

use kube::api::{Patch, PatchParams};
use refit_azure::{Error as AzureError, Reason};
use refit_runtime::{Error, Identity, Writer, clock};
use serde_json::json;

use super::ClaimController;
use super::effect::{Annotations, changes_a_record};
use super::update::Update;

/// How many updates may be between their check and their write. The rest wait before the check, so
/// that a long line for Azure's write allowance does not age it.
pub const CONCURRENT_CHECKS: usize = 16;

impl ClaimController {
    /// A record is replaced whole, so it is written only onto the version that it was made from.
    /// The hash alone stays true whatever else has changed.
    pub(super) async fn annotate(
        &self,
        claim: &Identity,
        annotations: &Annotations,
        writer: &Writer,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": claim.uid, "annotations": annotations}});
        if !changes_a_record(annotations) {
            let params = PatchParams {
                field_manager: Some(refit_runtime::FIELD_MANAGER.to_owned()),
                ..PatchParams::default()
            };
            let request = self.claims.requests("").patch(&claim.key.name, &params, &Patch::Merge(patch));
            return writer.update(&self.claims, "patch", request).await;
        }
        let latest = self.observer.with_notes(claim, |notes| notes.written.clone());
        let written = writer.patch_before_more(&self.claims, latest.as_ref().unwrap_or(claim), patch).await?;
        self.observer.with_notes(claim, |notes| notes.written = Some(written));
        Ok(())
    }

    pub(super) async fn update(
        &self,
        claim: &Identity,
        update: &Update,
        intent: &Annotations,
        writer: &Writer,
    ) -> Result<(), Error> {
        let (observer, refused) = (&self.observer, |error: AzureError| self.refused(claim, update, &error));
        let mut place = self.checks.acquire().await.ok();
        let current = observer.read(&claim.key, &update.resource).await.map_err(refused)?;
        let current = current.filter(|current| update.applies_to(current));
        let current = current.ok_or_else(|| Error::Outdated("it changed since it was read".to_owned()))?;
        if !intent.is_empty() {
            self.annotate(claim, intent, writer).await?;
        }
        for request in update.requests(&current) {
            let progress = writer.elsewhere(observer.azure.begin(&request)).await?;
            place.take();
            observer.azure.wait(progress.map_err(refused)?).await.map_err(refused)?;
        }
        observer.with_notes(claim, |notes| notes.record_success(update, clock::now()));
        Ok(())
    }

    fn refused(&self, claim: &Identity, update: &Update, error: &AzureError) -> Error {
        let failures =
            self.observer.with_notes(claim, |notes| notes.record_refusal(update, error, clock::now()));
        let is_routine = matches!(error, AzureError::Throttled { .. })
            || (failures == 1 && matches!(error.reason(), Reason::Outdated | Reason::NotFound));
        if is_routine { Error::Outdated(error.to_string()) } else { Error::Failed(error.to_string()) }
    }
}
