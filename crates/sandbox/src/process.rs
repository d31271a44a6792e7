//! Child processes and files that never outlive their owner, even one that gets SIGKILL.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

/// A shell that runs a script once its input closes, which the kernel does however this process ends.
///
/// Linux's parent-death signal would fire when the spawning *thread* ends, and needs unsafe code.
pub(crate) struct Janitor(Child);

impl Janitor {
    pub fn removing(folder: &Path) -> Result<Self> {
        // The second try is for a server that wrote a file as it died.
        Self::hire(r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#, &[folder])
    }

    fn hire(script: &str, arguments: &[&Path]) -> Result<Self> {
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "janitor"])
            .args(arguments)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        shell.map(Self).context("cannot start /bin/sh")
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        let _ = self.0.wait();
    }
}

/// A child that is killed, with its own children, on drop or when this process dies.
///
/// It runs in its own process group, so a terminal's Ctrl-C does not reach it and it cannot read one.
pub struct Process {
    child: Child,
    _janitor: Janitor,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let janitor = Janitor::hire("kill -s KILL 0", &[])?;
        let child = command.process_group(janitor.0.id().try_into()?).stdin(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, _janitor: janitor })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Blocks until it ends.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait()?)
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
