//! Running `refit` and kubectl as a user would.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use refit_sandbox::{ControlPlane, Process, User, confined, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub const IMAGE: &str = "--agent-image=registry.test/refit:1";

/// Killed when dropped. A failing test prints what it said.
pub struct Program {
    process: Process,
    output: NamedTempFile,
}

impl Program {
    /// `arguments` are split at single spaces.
    pub fn refit(kubeconfig: &Path, arguments: &str) -> Self {
        Self::start(Path::new(env!("CARGO_BIN_EXE_refit")), kubeconfig, arguments.split(' '))
    }

    /// On ports that the system chooses, and with only the chart's roles for its `--controllers`.
    pub fn operator(kubeconfig: &Path, flags: &str) -> Self {
        Self::operator_with(&[], kubeconfig, flags)
    }

    pub fn operator_with(variables: &[(String, String)], kubeconfig: &Path, flags: &str) -> Self {
        let ports = "--metrics-bind-address=127.0.0.1:0 --health-probe-bind-address=127.0.0.1:0";
        let controllers = flags.split([' ', '=']).skip_while(|word| *word != "--controllers").nth(1);
        let roles: Vec<_> = controllers.unwrap_or("upgrade,cluster-api").split(',').collect();
        let kubeconfig = confined(kubeconfig, &roles).unwrap();
        Self::with(variables, &kubeconfig, format!("run {IMAGE} --log-format=json {ports} {flags}").trim())
    }

    /// Like [`Self::refit`], with these environment variables.
    pub fn with(variables: &[(String, String)], kubeconfig: &Path, arguments: &str) -> Self {
        let variables: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let command = variables.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_refit")]);
        Self::start(Path::new("/usr/bin/env"), kubeconfig, command.chain(arguments.split(' ')))
    }

    pub fn start<'a>(
        program: &Path,
        kubeconfig: &Path,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("HOME", kubeconfig.parent().unwrap());
        Self { process: Process::spawn(command.stdout(file()).stderr(file())).unwrap(), output }
    }

    /// With all its output, logs included, going to a socket that is full, like a terminal after Ctrl-S.
    pub fn unread(kubeconfig: &Path, arguments: &str) -> Result<(Self, UnixStream)> {
        let (mut near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        while near.write(b" ").is_ok() {}
        near.set_nonblocking(false)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
        command.args(arguments.split(' ')).env_clear().env("KUBECONFIG", kubeconfig).env("REFIT_LOG", "info");
        command.stdout(OwnedFd::from(near.try_clone()?)).stderr(OwnedFd::from(near));
        Ok((Self { process: Process::spawn(&mut command)?, output: NamedTempFile::new()? }, far))
    }

    pub fn said(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    pub async fn until_it_says(&self, text: &str) -> Result<()> {
        wait_until(&format!("it says {text:?}"), async || self.said().contains(text)).await
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.id())).map_or(0, Iterator::count)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().try_into().unwrap()).unwrap(), signal).unwrap();
    }

    /// Everything that it said, once it has ended with `code`.
    pub async fn ends_with(mut self, code: i32) -> Result<String> {
        let status = wait_until("the program ends", async || self.process.exit_status().unwrap()).await?;
        ensure!(status.code() == Some(code), "it ended with {status}, and not with {code}:\n{}", self.said());
        Ok(self.said())
    }

    /// The JSON among what it said, once it has ended with `code`.
    pub async fn data(self, code: i32) -> Result<serde_json::Value> {
        let said = format!("\n{}", self.ends_with(code).await?);
        let start = said.find("\n{\n").with_context(|| format!("there is no JSON in:{said}"))?;
        Ok(serde_json::Deserializer::from_str(&said[start..]).into_iter().next().context("it is empty")??)
    }

    /// Where an operator listens for `flag`, from its log.
    pub async fn address(&self, flag: &str) -> Result<String> {
        wait_until(&format!("it listens for {flag}"), async || {
            let lines = self.said();
            let mut entries =
                lines.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
            Some(entries.find(|entry| entry["flag"] == flag)?["address"].as_str()?.to_owned())
        })
        .await
    }

    /// The whole HTTP response of an operator's probe or metrics.
    pub async fn get(&self, path: &str) -> Result<String> {
        let flag = if path == "/metrics" { "--metrics-bind-address" } else { "--health-probe-bind-address" };
        let mut stream = tokio::net::TcpStream::connect(self.address(flag).await?).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        Ok(response)
    }

    pub async fn until_it_serves(&self, path: &str, text: &str) -> Result<()> {
        wait_until(&format!("{path} has {text:?}"), async || {
            let response = self.get(path).await?;
            ensure!(response.contains(text), "{response}");
            Ok(())
        })
        .await
    }

    /// Fails unless an operator is ready and its queues are empty.
    pub async fn ensure_idle(&self) -> Result<()> {
        let metrics = self.get("/metrics").await?;
        let queues: Vec<_> = metrics.lines().filter(|line| line.starts_with("refit_queue_keys{")).collect();
        ensure!(
            !queues.is_empty() && queues.iter().all(|line| line.ends_with(" 0")),
            "Refit has work: {queues:#?}"
        );
        let readiness = self.get("/readyz").await?;
        ensure!(readiness.contains("200 OK"), "{readiness}");
        Ok(())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        println!("{}", self.said());
    }
}

pub fn kubectl(plane: &ControlPlane, arguments: &str) -> Program {
    Program::start(&plane.kubectl(), &plane.kubeconfig(User::Admin), arguments.split(' '))
}

pub fn apply(plane: &ControlPlane, manifest: &str) -> Program {
    let file = tempfile::Builder::new().tempfile_in(plane.folder()).unwrap().keep().unwrap().1;
    fs::write(&file, manifest).unwrap();
    kubectl(plane, &format!("apply --server-side --force-conflicts -f {}", file.display()))
}
