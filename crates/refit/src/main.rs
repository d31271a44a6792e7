//! The `refit` command line, and the wiring of the operator.

mod access;
mod agent;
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
mod kubeconfig;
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

use anyhow::Result;
use clap::Parser;
use serde_json::json;

use args::{Cli, Command, Format};

/// How long a command that was told to end waits for a stopped terminal.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// One thread is plenty: planning is brief, and everything else is waiting.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (format, outcome) = match Cli::try_parse() {
        Ok(cli) => (cli.global.output, Box::pin(run(cli)).await),
        Err(mistake) => (Format::among(std::env::args_os()), Err(mistake.into())),
    };
    let exit = conclude(outcome, format);
    agent::clean_up().await;
    if signals::was_interrupted() {
        let _ = tokio::time::timeout(LAST_OUTPUT, output::flush()).await;
    } else {
        output::flush().await;
    }
    exit
}

/// Shows any error. A program that asked for a `format` gets one document, however the command ended.
fn conclude(outcome: Result<ExitCode>, format: Option<Format>) -> ExitCode {
    let (exit, error) = match outcome.map_err(anyhow::Error::downcast::<clap::Error>) {
        Ok(ExitCode::SUCCESS) => (ExitCode::SUCCESS, None),
        Ok(exit) if signals::was_interrupted() => (exit, Some("interrupted".into())),
        Ok(exit) => (exit, Some("the command failed; standard error says why".into())),
        Err(Ok(usage)) => {
            let _ = usage.print();
            if !usage.use_stderr() {
                return ExitCode::SUCCESS;
            }
            let text = usage.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            (ExitCode::from(2), Some(cause.split_whitespace().collect::<Vec<_>>().join(" ")))
        }
        Err(Err(error)) => {
            show::error(&error);
            (ExitCode::FAILURE, Some(format!("{error:#}")))
        }
    };
    if let Some(format) = format.filter(|_| !output::has_data()) {
        let _ = show::data(format, &error.map_or_else(|| json!({}), |error| json!({"error": error})));
    }
    exit
}

async fn run(Cli { global, command }: Cli) -> Result<ExitCode> {
    if global.output.is_some() {
        output::reserve_for_data();
    }
    if !matches!(command, Command::Run(_)) {
        logs::start(args::LogFormat::Text, "off");
    }
    match command {
        Command::Plan { goal, check_hosts } if goal.is_absent() => {
            commands::standing::run(&global, &goal, check_hosts).await
        }
        Command::Plan { mut goal, check_hosts } => match goal.machine_deployment.clone() {
            Some(name) => commands::deployment::plan(&global, &mut goal, &name).await,
            None => commands::plan(&global, &mut goal, check_hosts).await,
        },
        Command::Upgrade(mut upgrade) => match upgrade.goal.machine_deployment.clone() {
            Some(name) => commands::deployment::upgrade(&global, &mut upgrade, &name).await,
            None => Box::pin(commands::upgrade(&global, &mut upgrade)).await,
        },
        Command::Maintain(mut maintain) => Box::pin(commands::maintain(&global, &mut maintain)).await,
        Command::Status(status) => commands::status(&global, &status).await,
        Command::History(history) => commands::history(&global, &history).await,
        Command::Pause(which) => commands::pause(&global, &which).await,
        Command::Resume(control) => commands::resume(&global, &control).await,
        Command::Abort(control) => commands::abort(&global, &control).await,
        Command::Rollback(rollback) => commands::rollback(&global, &rollback).await,
        Command::Doctor(flags) => doctor::run(&global, &flags).await,
        Command::Crds { eks_anywhere } => commands::crds(&global, eks_anywhere),
        Command::Completions { shell } => completions::print(shell, global.output),
        Command::Uninstall(flags) => uninstall::run(&global, &flags).await,
        Command::Run(run) => operator::run(&global, &run).await,
    }
}
