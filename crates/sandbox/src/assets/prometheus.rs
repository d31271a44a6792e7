use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{cached, conda, find, in_cache, search_path, variable};

const FOLDER: &str = "REFIT_PROMETHEUS_BIN";

/// From `REFIT_PROMETHEUS_BIN` or `PATH`, else from the user's cache, which is filled from conda-forge.
/// Blocks meanwhile.
pub fn prometheus() -> Result<PathBuf> {
    if let Some(program) = installed("prometheus") {
        return Ok(program);
    }
    let folder = cached("prometheus", |prefix| {
        let otherwise = format!("set {FOLDER} to a folder that holds prometheus");
        let installer = conda::installer()
            .with_context(|| format!("Prometheus is not installed; install micromamba, or {otherwise}"))?;
        conda::install(&installer, &["prometheus>=2.34".into()], prefix, "Prometheus", &otherwise)
    });
    Ok(folder?.join("prometheus"))
}

pub fn can_get_prometheus() -> bool {
    installed("prometheus").is_some() || in_cache("prometheus").is_some() || conda::installer().is_some()
}

/// Never fetched, because conda-forge's package lacks it.
pub fn promtool() -> Result<PathBuf> {
    installed("promtool").with_context(|| {
        format!("promtool is in neither {FOLDER} nor PATH; Debian's package prometheus has it")
    })
}

fn installed(program: &str) -> Option<PathBuf> {
    let chosen = variable(FOLDER).and_then(|folder| std::path::absolute(folder).ok());
    find(program, &chosen.into_iter().chain(search_path()).collect::<Vec<_>>())
}
