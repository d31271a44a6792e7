//! Runs the real `refit` against the sandbox.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refit_sandbox::{ControlPlane, Process, User};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::time::sleep;

/// All that `refit` inherits, so that no proxy, cluster or cloud account of the user's can reach it.
const INHERITED: [&str; 3] = ["TERM", "NO_COLOR", "TMPDIR"];

/// Where `refit` is, if it was built with this program.
pub fn path() -> Result<PathBuf> {
    Ok(std::env::current_exe().context("cannot find this program's folder")?.with_file_name("refit"))
}

pub fn ensure_built() -> Result<()> {
    let program = path()?;
    ensure!(program.is_file(), "{} is missing; build it with `cargo build --workspace`", program.display());
    Ok(())
}

pub struct Refit {
    variables: Vec<(String, String)>,
}

impl Refit {
    pub fn new(plane: &ControlPlane, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let kubeconfig = ("KUBECONFIG".to_owned(), plane.kubeconfig(User::Refit).display().to_string());
        let inherited =
            INHERITED.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)));
        Self { variables: inherited.chain([kubeconfig]).chain(variables).collect() }
    }

    /// Shows the command, and runs it to its end.
    pub async fn run(&self, arguments: &str, expected_codes: &[i32]) -> Result<()> {
        println!("\n$ refit {arguments}");
        let status = ended(&mut Process::spawn(&mut self.command(arguments)?)?).await?;
        let expected = status.code().is_some_and(|code| expected_codes.contains(&code));
        ensure!(expected, "`refit {arguments}` ended unexpectedly ({status})");
        Ok(())
    }

    /// Starts `refit run`, which then listens on no port.
    pub fn operator(&self, arguments: &str) -> Result<Operator> {
        let log = NamedTempFile::new()?;
        let mut command =
            self.command(&format!("run {arguments} --metrics-bind-address=0 --health-probe-bind-address=0"))?;
        Ok(Operator { process: Process::spawn(command.stderr(log.reopen()?))?, log })
    }

    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(path()?);
        command.args(arguments.split(' ')).env_clear().envs(self.variables.iter().cloned());
        Ok(command)
    }
}

pub struct Operator {
    process: Process,
    log: NamedTempFile,
}

impl Operator {
    /// Runs until `done`, which is given a way to read the log. Then stops the operator and returns its log.
    pub async fn until(
        mut self,
        done: impl AsyncFnOnce(&dyn Fn() -> String) -> Result<()>,
    ) -> Result<String> {
        let log = || fs::read_to_string(self.log.path()).unwrap_or_default();
        let last_lines = || {
            let log = log();
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(10)..].join("\n")
        };
        tokio::select! {
            outcome = done(&log) => outcome.with_context(|| format!("`refit run` last said:\n{}\n", last_lines()))?,
            status = ended(&mut self.process) => bail!("`refit run` ended unexpectedly ({}):\n{}", status?, last_lines()),
        }
        // Gently, so that it gives its Lease back for the next one.
        kill_process(
            Pid::from_raw(self.process.id().try_into()?).context("refit has no process ID")?,
            Signal::TERM,
        )?;
        ended(&mut self.process).await?;
        Ok(log())
    }
}

async fn ended(process: &mut Process) -> Result<ExitStatus> {
    loop {
        if let Some(status) = process.exit_status()? {
            return Ok(status);
        }
        sleep(Duration::from_millis(50)).await;
    }
}
