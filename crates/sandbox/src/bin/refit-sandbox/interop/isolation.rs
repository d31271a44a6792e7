//! The other programs have Azure's hosts built in. Here those name loopback, and nothing else can be reached.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use refit_sandbox::azure::PUBLIC_HOSTS;
use refit_sandbox::{Assets, Process};

use crate::refit::ended;

/// Runs this program again, in namespaces of its own. Returns whether it succeeded.
pub async fn run(arguments: &[&str]) -> Result<bool> {
    // Nothing can be fetched from inside.
    tokio::task::spawn_blocking(|| Assets::default().folder()).await??;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount"]).arg(std::env::current_exe()?).args(arguments);
    Ok(ended(&mut Process::spawn(&mut command)?).await?.success())
}

pub fn prepare(folder: &Path) -> Result<()> {
    // Two lines of headings, and loopback.
    let devices = fs::read_to_string("/proc/net/dev")?;
    ensure!(devices.lines().count() == 3, "this network namespace has more than loopback");
    let hosts = folder.join("hosts");
    fs::write(&hosts, format!("127.0.0.1 localhost {}\n", PUBLIC_HOSTS.join(" ")))?;
    tool("ip", &["link", "set", "lo", "up"])?;
    tool("mount", &["--bind", &hosts.display().to_string(), "/etc/hosts"])?;
    // For a service account's token.
    tool("mount", &["-t", "tmpfs", "none", "/var/run"])
}

fn tool(program: &str, arguments: &[&str]) -> Result<()> {
    let status =
        Command::new(program).args(arguments).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "`{program} {}` failed", arguments.join(" "));
    Ok(())
}
