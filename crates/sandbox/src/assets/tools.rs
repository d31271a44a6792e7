use std::path::PathBuf;

use anyhow::Result;

use super::{cached, conda, find, in_cache, search_path};
use crate::skip;

/// A program with which the packaging is tested.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    Helm,
    /// In the version that Argo CD embeds.
    Lua,
}

impl Tool {
    /// From `PATH`, else from the user's cache, which is filled from conda-forge. Blocks meanwhile.
    ///
    /// With no way to get it, says that the test is skipped and gives `None`.
    pub fn find_or_skip(self) -> Result<Option<PathBuf>> {
        let (program, package) = match self {
            Self::Helm => ("helm", "kubernetes-helm>=3.17"),
            Self::Lua => ("lua", "lua=5.1"),
        };
        if let Some(installed) = find(program, &search_path()) {
            return Ok(Some(installed));
        }
        if let Some(folder) = in_cache(program) {
            return Ok(Some(folder.join(program)));
        }
        let Some(installer) = conda::installer() else {
            skip(format_args!("it needs {program}, or micromamba to fetch it"));
            return Ok(None);
        };
        let install =
            |prefix: &_| conda::install(&installer, &[package.into()], prefix, program, "put it in PATH");
        Ok(Some(cached(program, install)?.join(program)))
    }
}
