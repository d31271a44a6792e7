//! `refit uninstall`. Every step can be repeated, so the same command finishes an interrupted run.

mod discovery;
mod extensions;
mod hosts;
mod marks;
pub mod operators;
mod own;
mod ownership;
mod survey;
mod wind_down;

use std::process::ExitCode;

use anyhow::{Result, bail};
use refit_protocol::printable;

use crate::args::{Global, Uninstall as Flags};
use crate::connection::Connection;
use crate::show;
use survey::Survey;

pub async fn run(global: &Global, flags: &Flags) -> Result<ExitCode> {
    let connection = &Connection::open(global).await?;
    let survey = Survey::take(connection, flags).await?;
    show::line(format_args!("Uninstall Refit from {}\n", printable(&connection.cluster)));
    for (number, step) in (1..).zip(survey.steps(flags)) {
        show::line(format_args!("{number}. {}", printable(&step)));
    }
    if !flags.yes && !show::confirm("Uninstall?").await? {
        bail!("not confirmed, so nothing was changed; --yes skips the question");
    }
    show::line("");

    // Cluster API's manager cannot start while an extension that it knows of is unreachable.
    extensions::unregister(connection, &survey.extensions).await?;
    operators::stop(connection, &survey.operators).await?;
    wind_down::run(connection, &survey.agent).await?;
    marks::remove(connection).await?;
    if !flags.skip_hosts {
        hosts::clean(&survey, flags).await?;
    }
    own::remove(connection).await?;

    show::line("\nRefit is uninstalled.");
    let commands = survey.last_commands(&connection.namespace);
    if let Some(format) = global.output {
        let done = serde_json::json!({"uninstalled": true, "steps": survey.steps(flags), "remainingCommands": commands});
        show::data(format, &done)?;
    }
    if !commands.is_empty() {
        show::line("To remove what deployed it:\n");
        for command in commands {
            say(&format!("  {command}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn say(text: &str) {
    show::line(printable(text));
}
