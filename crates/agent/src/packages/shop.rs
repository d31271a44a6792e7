//! A private copy of the host's repositories, for one version of Kubernetes.
//!
//! Staging comes long before a node's turn. If it touched the host's own repositories, a routine
//! upgrade could install the new minor version on a node that is not drained.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use refit_protocol::Version;

use super::{Tool, repositories};
use crate::host::command::Command;
use crate::host::files;
use crate::network::Route;

const LONGEST_DOWNLOAD: Duration = Duration::from_mins(15);

pub struct Shop {
    folder: PathBuf,
    variables: Vec<(&'static str, String)>,
    /// A file of every authority to trust, if that is more than the host does.
    pub(super) authorities: Option<PathBuf>,
    /// The content of each of its repositories' files.
    pub(super) settings: Vec<String>,
    complaint: Option<String>,
}

impl Shop {
    pub fn open(tool: &dyn Tool, folder: &Path, version: &Version, route: &Route) -> Result<Self> {
        let mut shop = Self {
            folder: folder.to_owned(),
            variables: route.variables(),
            authorities: None,
            settings: Vec::new(),
            complaint: None,
        };
        files::remove(&shop.repositories())?;
        for needed in [shop.repositories(), shop.cache().join("partial")] {
            files::create_private_folder(&needed)?;
        }
        for (path, text) in repositories::offering(repositories::read(tool)?, version) {
            let copy = shop.repositories().join(path.file_name().unwrap_or_default());
            files::write(&copy, tool.for_shop(&text).as_bytes(), 0o600)?;
            shop.settings.push(text);
        }
        if let Some(bundle) = route.bundle()? {
            files::write(shop.authorities.insert(folder.join("authorities.pem")), bundle.as_bytes(), 0o600)?;
        }
        shop.complaint = tool.refresh(&shop)?;
        Ok(shop)
    }

    /// Why a package may be missing, to end a sentence with.
    pub fn excuse(&self) -> String {
        self.complaint.as_ref().map(|complaint| format!(" ({complaint})")).unwrap_or_default()
    }

    pub(super) fn repositories(&self) -> PathBuf {
        self.folder.join("repositories")
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }

    pub(super) fn command(&self, program: &str) -> Command {
        Command::new(program).envs(self.variables.iter().cloned()).timeout(LONGEST_DOWNLOAD)
    }
}
