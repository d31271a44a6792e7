//! Runs the real `refit` against the sandbox.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refit_sandbox::{ControlPlane, Process, Usage, User, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::time::sleep;

/// All that `refit` inherits, so that no proxy, cluster or cloud account of the user's can reach it.
const INHERITED: [&str; 3] = ["TERM", "NO_COLOR", "TMPDIR"];

/// Without these, `refit run` listens on every interface.
pub const NO_PORTS: &str = "--metrics-bind-address=0 --health-probe-bind-address=0";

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
    /// In place of the one at [`path`].
    program: Option<PathBuf>,
    variables: Vec<(String, String)>,
}

impl Refit {
    pub fn new(plane: &ControlPlane, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let kubeconfig = ("KUBECONFIG".to_owned(), plane.kubeconfig(User::Refit).display().to_string());
        let inherited =
            INHERITED.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)));
        Self { program: None, variables: inherited.chain([kubeconfig]).chain(variables).collect() }
    }

    pub fn program(self, program: Option<&Path>) -> Self {
        Self { program: program.map(Path::to_owned), ..self }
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
    pub fn operator(&self, arguments: &str) -> Result<Running> {
        self.start(&format!("run {arguments} {NO_PORTS}"))
    }

    /// Starts a command, and keeps what it prints.
    pub fn start(&self, arguments: &str) -> Result<Running> {
        let (output, log) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let mut command = self.command(arguments)?;
        let process = Process::spawn(command.stdout(output.reopen()?).stderr(log.reopen()?))?;
        let name = format!("`refit {}`", arguments.split(' ').next().unwrap_or_default());
        Ok(Running { name, process, output, log })
    }

    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(self.program.clone().map_or_else(path, Ok)?);
        command.args(arguments.split(' ')).env_clear().envs(self.variables.iter().cloned());
        Ok(command)
    }
}

pub struct Running {
    name: String,
    process: Process,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Running {
    /// Another project's program. All that it prints stays in a file of `folder`.
    pub fn upstream(name: &str, command: &mut Command, folder: &Path) -> Result<Self> {
        let mut file = tempfile::Builder::new();
        let log = file.prefix(name).suffix(".log").append(true).disable_cleanup(true).tempfile_in(folder)?;
        let process =
            Process::spawn(command.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?))?;
        Ok(Self { name: name.to_owned(), process, output: NamedTempFile::new()?, log })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Runs until `done`, which is given a way to read the log. Then stops it and returns its log.
    pub async fn until(
        mut self,
        done: impl AsyncFnOnce(&dyn Fn() -> String) -> Result<()>,
    ) -> Result<String> {
        let file = self.log.path().to_owned();
        let log = || fs::read_to_string(&file).unwrap_or_default();
        self.during(done(&log)).await?;
        self.stop().await?;
        Ok(log())
    }

    /// Does `work`, which fails at once if refit ends.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let status = tokio::select! {
            outcome = work => return outcome.with_context(|| format!("{} last said:\n{}\n", self.name, self.last_lines())),
            status = ended(&mut self.process) => status?,
        };
        bail!("{} ended unexpectedly ({status}):\n{}", self.name, self.last_lines())
    }

    /// Gently, so that it gives its Lease back for the next one.
    pub async fn stop(&mut self) -> Result<()> {
        let id = Pid::from_raw(self.id().try_into()?).context("refit has no process ID")?;
        kill_process(id, Signal::TERM)?;
        let status = wait_until("refit stops", async || self.process.exit_status().ok().flatten()).await?;
        ensure!(status.success(), "{} stopped badly ({status}):\n{}", self.name, self.last_lines());
        Ok(())
    }

    /// Waits for it to succeed. Returns its standard output, and what it had used when last seen alive.
    pub async fn succeeds(mut self) -> Result<(String, Usage)> {
        let mut usage = Usage::default();
        while let Ok(alive) = Usage::of(self.id()) {
            usage = alive;
            sleep(Duration::from_millis(5)).await;
        }
        let status = ended(&mut self.process).await?;
        let output = fs::read_to_string(self.output.path())?;
        ensure!(
            status.success(),
            "{} failed ({status}):\n{}\n{}",
            self.name,
            tail(&output),
            self.last_lines()
        );
        Ok((output, usage))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    fn last_lines(&self) -> String {
        tail(&self.log())
    }
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(|line| refit_protocol::shortened(line, 400)).collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}

pub async fn ended(process: &mut Process) -> Result<ExitStatus> {
    loop {
        if let Some(status) = process.exit_status()? {
            return Ok(status);
        }
        sleep(Duration::from_millis(50)).await;
    }
}
