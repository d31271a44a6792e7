//! The controllers against a real API server and the simulated Azure.
//!
//! An API server is slow to start and Karpenter's kinds have no namespace, so each test plays several
//! scenes in turn on one server. Each scene gets a new Azure.

#![allow(clippy::unwrap_used, reason = "a scene is a test")]

mod audit;
mod beside;
mod claims;
mod classes;
mod images;
mod lifecycle;
mod scene;

use anyhow::Result;

use crate::scene::Stage;

macro_rules! play {
    ($stage:ident: $($scene:path),+ $(,)?) => {$(
        eprintln!("--- {}", stringify!($scene));
        Box::pin($scene(&mut $stage.next_scene().await?)).await?;
    )+};
}

#[tokio::test]
async fn instances_reach_their_goal_and_stay_there() -> Result<()> {
    let stage = Stage::with_crds().await?;
    play!(stage:
        claims::only_what_is_missing_is_sent_and_the_hash_follows,
        claims::a_claim_is_taken_up_as_it_gets_an_instance_and_registers,
        claims::tags_follow_the_class_on_every_resource,
        claims::an_identity_is_removed_only_on_request_and_only_if_refit_added_it,
        claims::a_machine_is_put_back_whole_with_its_etag,
        claims::each_recipe_writes_its_own_goal_and_hash,
        claims::a_failure_leaves_the_hash_alone_and_stalls_no_other_claim,
        claims::a_claim_that_cannot_be_served_says_why_once,
        claims::a_restart_waits_for_the_operation_under_way,
        audit::out_of_band_changes_are_repaired_behind_a_matching_hash,
        audit::a_change_made_after_the_audit_is_not_overwritten,
        audit::a_tag_set_between_the_last_read_and_the_write_stays,
        audit::a_failed_listing_is_not_an_empty_one,
    );
    Ok(())
}

#[tokio::test]
async fn classes_are_resolved_or_only_compared() -> Result<()> {
    let stage = Stage::with_crds().await?;
    play!(stage:
        classes::a_class_becomes_ready_with_one_status_patch,
        classes::newer_images_wait_for_the_window_or_an_upgrade,
        classes::a_bad_window_blocks_no_launch,
        classes::empty_galleries_and_undated_versions_are_skipped,
        classes::a_shared_gallery_is_paged_and_its_failure_is_not_remembered,
        classes::subnets_are_judged_and_a_passing_error_changes_nothing,
        classes::validation_follows_access_to_the_encryption_set,
        classes::claims_are_restamped_for_a_new_hash_version,
        classes::the_finalizer_is_held_while_claims_remain,
        classes::a_finalizer_added_at_the_same_moment_is_not_lost,
        classes::a_class_that_cannot_be_read_stalls_no_other,
        beside::classes_are_compared_and_never_written,
        beside::other_settings_are_reported_and_not_fought,
        beside::a_replaced_hash_is_not_put_back,
        beside::a_launch_with_newer_settings_is_not_undone,
        lifecycle::a_dry_run_reads_azure_and_prints_its_requests,
        lifecycle::nothing_is_sent_without_the_lease,
    );
    Ok(())
}

#[tokio::test]
async fn images_are_chosen_and_settings_followed() -> Result<()> {
    let stage = Stage::with_crds().await?;
    play!(stage:
        images::beside_karpenter_a_pin_holds_the_window_until_it_is_given_back,
        images::in_its_own_mode_a_canary_leads_with_no_hold,
        images::settings_follow_karpenters_deployment,
    );
    Ok(())
}

#[tokio::test]
async fn the_family_starts_when_its_crds_appear() -> Result<()> {
    let stage = Stage::bare().await?;
    play!(stage: lifecycle::it_idles_without_its_crds_then_serves_v1alpha2);
    Ok(())
}
