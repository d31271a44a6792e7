//! Where a command gets the agent from: an image, or the programs that it carries to the nodes itself.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use refit_upgrade::delivery::{Carried, Delivery, Program};

use crate::args::Agent;
use crate::connection::Connection;
use crate::uninstall;

/// Empty in a debug build, and in one that is not for Linux.
const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/refit-agent"));

/// What is left after this goes with a later command, or with `refit uninstall`.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(3);

pub const MISSING: &str = "this build of refit carries no agent; pass --agent-file with the refit-agent from a \
                           Linux archive (`make dist`), or --agent-image (`make image`)";

/// One for the process, so that its parts are uploaded once.
static CARRIED: OnceLock<Arc<Carried>> = OnceLock::new();

impl Agent {
    /// `None` if there is no agent to be had.
    pub fn delivery(&self) -> Result<Option<Delivery>> {
        delivery(self.agent_image.as_deref(), &self.agent_file)
    }

    /// For the pods of a plan. Where an operator is installed, its image is known to suit the nodes.
    pub async fn delivery_beside_operator(&self, connection: &Connection) -> Result<Option<Delivery>> {
        if self.agent_image.is_none() && self.agent_file.is_empty() {
            let operators = uninstall::operators::find(connection).await.unwrap_or_default();
            if let Some(image) = operators.into_iter().find_map(|it| it.agent_image) {
                return Ok(Some(Delivery::Image(image)));
            }
        }
        self.delivery()
    }

    /// The flags that another command needs to find the same agent, each after a space.
    pub fn flags(&self) -> String {
        let image = self.agent_image.iter().map(|image| ("image", image.clone()));
        let files = self.agent_file.iter().map(|file| ("file", file.display().to_string()));
        image.chain(files).fold(String::new(), |all, (flag, value)| {
            format!("{all} --agent-{flag} {}", shlex::try_quote(&value).unwrap_or_default())
        })
    }
}

pub fn delivery(image: Option<&str>, files: &[PathBuf]) -> Result<Option<Delivery>> {
    if let Some(image) = image {
        return Ok(Some(Delivery::Image(image.into())));
    }
    if CARRIED.get().is_none() {
        let mut programs = files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;
        programs.extend(Program::new(BUILT_IN.into()).ok());
        if !programs.is_empty() {
            CARRIED.get_or_init(|| Arc::new(Carried::new(programs)));
        }
    }
    Ok(CARRIED.get().cloned().map(Delivery::Carried))
}

fn read(path: &Path) -> Result<Program> {
    let program = || -> Result<Program> {
        let mut bytes = Vec::new();
        File::open(path)?.take(Program::MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(Program::new(bytes.into())?)
    };
    program().with_context(|| format!("cannot use --agent-file {}", path.display()))
}

/// Removes the `ConfigMap`s that brought the agent to the nodes.
pub async fn clean_up() {
    if let Some(carried) = CARRIED.get() {
        let _ = tokio::time::timeout(CLEAN_UP_TIMEOUT, carried.clean_up()).await;
    }
}
