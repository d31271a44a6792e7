//! `refit completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::{Cli, Format};
use crate::show;

pub fn print(shell: Shell, output: Option<Format>) -> Result<ExitCode> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "refit", &mut script);
    let script = String::from_utf8_lossy(&script);
    match output {
        Some(format) => show::data(format, &serde_json::json!({"script": script}))?,
        None => show::line(script.trim_end()),
    }
    Ok(ExitCode::SUCCESS)
}
