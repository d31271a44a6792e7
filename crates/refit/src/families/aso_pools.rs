#![expect(clippy::unused_async, reason = "not built yet")]

use std::sync::Arc;

use anyhow::{Result, bail};
use refit_runtime::Family;

use super::Section;
use crate::args::Run;
use crate::connection::Connection;

pub async fn start(_: &Connection, args: &Run) -> Result<Arc<dyn Family>> {
    bail!("these controllers are not built yet ({:?})", args.watch_filter)
}

pub async fn status(_: &Connection) -> Result<Option<Section>> {
    Ok(None)
}
