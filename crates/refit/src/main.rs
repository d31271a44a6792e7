//! The `refit` command line, and the wiring of the operator.

mod access;
mod args;
mod commands;
mod completions;
mod connection;
mod doctor;
mod driver;
mod extension;
mod families;
mod fate;
mod follow;
#[cfg(test)]
mod generated;
mod install;
mod leases;
mod leftovers;
mod listener;
mod logs;
mod metrics;
mod objects;
mod operator;
mod output;
mod rbac;
mod show;
mod signals;
mod uninstall;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use args::{Cli, Command};

/// How long a command that was told to end waits for a stopped terminal.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// One thread is plenty: planning is brief, and everything else is waiting.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    if !matches!(command, Command::Run(_)) {
        logs::start(args::LogFormat::Text, "off");
    }
    let outcome = match command {
        Command::Plan { mut goal, check_hosts } => match goal.machine_deployment.clone() {
            Some(name) => commands::deployment::plan(&global, &mut goal, &name).await,
            None => commands::plan(&global, &mut goal, check_hosts).await,
        },
        Command::Upgrade(mut upgrade) => match upgrade.goal.machine_deployment.clone() {
            Some(name) => commands::deployment::upgrade(&global, &mut upgrade, &name).await,
            None => Box::pin(commands::upgrade(&global, &mut upgrade)).await,
        },
        Command::Status(status) => commands::status(&global, &status).await,
        Command::Pause(which) => commands::pause(&global, &which).await,
        Command::Resume(control) => commands::resume(&global, &control).await,
        Command::Abort(control) => commands::abort(&global, &control).await,
        Command::Rollback(rollback) => commands::rollback(&global, &rollback).await,
        Command::Doctor(flags) => doctor::run(&global, &flags).await,
        Command::Crds { eks_anywhere } => commands::crds(&global, eks_anywhere),
        Command::Completions { shell } => Ok(completions::print(shell)),
        Command::Uninstall(flags) => uninstall::run(&global, &flags).await,
        Command::Run(run) => operator::run(&global, &run).await,
    };
    let exit = outcome.unwrap_or_else(|error| {
        show::error(&error);
        ExitCode::FAILURE
    });
    if signals::was_interrupted() {
        let _ = tokio::time::timeout(LAST_OUTPUT, output::flush()).await;
    } else {
        output::flush().await;
    }
    exit
}
