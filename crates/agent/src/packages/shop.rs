//! A private copy of the host's repositories, for one version of Kubernetes at a time.
//!
//! Staging comes long before a node's turn. If it touched the host's own repositories, a routine
//! upgrade could install the new minor version on a node that is not drained.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use refit_protocol::Version;

use super::Tool;
use super::keyring::Renewal;
use super::repositories::{self, Text};
use crate::host::command::Command;
use crate::host::files;
use crate::network::Route;

const LONGEST_DOWNLOAD: Duration = Duration::from_mins(15);

pub struct Shop {
    folder: PathBuf,
    variables: Vec<(&'static str, String)>,
    /// A file of every authority to trust, if that is more than the host does.
    pub authorities: Option<PathBuf>,
    /// The content of each of its repositories' files.
    pub(super) settings: Vec<String>,
    /// The host's keyrings that the shop has a newer copy of.
    pub renewals: Vec<Renewal>,
    complaint: Option<Complaint>,
}

/// What a manager said against a repository.
pub enum Complaint {
    /// Against its signature, with the fix.
    Refusal(String),
    Other(String),
}

impl Shop {
    /// It has no repositories yet.
    pub fn new(folder: &Path, route: &Route) -> Result<Self> {
        files::create_private_folder(folder)?;
        let mut authorities = None;
        if let Some(bundle) = route.bundle()? {
            files::write(authorities.insert(folder.join("authorities.pem")), bundle.as_bytes(), 0o600)?;
        }
        Ok(Self {
            folder: folder.to_owned(),
            variables: route.variables(),
            authorities,
            settings: Vec::new(),
            renewals: Vec::new(),
            complaint: None,
        })
    }

    /// Turns to the repositories of this version. Renewed keys stay, since those of an older minor version
    /// may offer only the expired one.
    pub fn turn_to(&mut self, tool: &dyn Tool, version: &Version) -> Result<()> {
        self.offer(tool, repositories::offering(repositories::read(tool)?, version))
    }

    /// Turns to the host's repositories as they are.
    pub fn mirror_host(&mut self, tool: &dyn Tool) -> Result<()> {
        self.offer(tool, repositories::read(tool)?)
    }

    pub(super) fn offer(&mut self, tool: &dyn Tool, repositories: Vec<Text>) -> Result<()> {
        files::remove(&self.repositories())?;
        for needed in [self.repositories(), self.cache().join("partial")] {
            files::create_private_folder(&needed)?;
        }
        self.settings.clear();
        for (path, text) in repositories {
            let copy = self.repositories().join(path.file_name().unwrap_or_default());
            files::write(&copy, tool.for_shop(&text).as_bytes(), 0o600)?;
            self.settings.push(text);
        }
        self.complaint = tool.refresh(self)?;
        Ok(())
    }

    pub fn refusal(&self) -> Option<&str> {
        match &self.complaint {
            Some(Complaint::Refusal(refusal)) => Some(refusal),
            _ => None,
        }
    }

    pub fn complaint(&self) -> Option<&str> {
        self.complaint.as_ref().map(|(Complaint::Refusal(text) | Complaint::Other(text))| &**text)
    }

    /// Why a package may be missing, to end a sentence with.
    pub fn excuse(&self) -> String {
        self.complaint().map(|text| format!(" ({text})")).unwrap_or_default()
    }

    pub(super) fn repositories(&self) -> PathBuf {
        self.folder.join("repositories")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }

    pub fn command(&self, program: &str) -> Command {
        Command::new(program).envs(self.variables.iter().cloned()).timeout(LONGEST_DOWNLOAD)
    }
}
