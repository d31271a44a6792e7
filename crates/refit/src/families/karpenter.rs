#![expect(clippy::unused_async, reason = "not built yet")]

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use refit_runtime::Family;

use super::Section;
use crate::connection::Connection;

#[derive(Args)]
pub struct Flags {}

pub async fn start(_: &Connection, _: &Flags) -> Result<Arc<dyn Family>> {
    bail!("the karpenter controllers are not built yet")
}

pub async fn status(_: &Connection) -> Result<Option<Section>> {
    Ok(None)
}
