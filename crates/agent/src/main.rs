//! The program that changes a host.
//!
//! `refit-agent step` runs in a pod. It stages by itself, but hands anything
//! that disturbs the host to `refit-agent work`, which systemd runs there and
//! which needs neither the pod nor the kubelet to finish. The two share nothing
//! but the journal.

mod addons;
mod clean;
mod excerpt;
mod failure;
#[cfg(test)]
mod fuzz;
mod host;
mod journal;
mod kubeadm;
mod kubelet;
mod network;
mod os_updates;
mod packages;
mod pod;
mod reboot;
mod runtime;
mod stage;
mod staged;
mod state;
mod step;
mod unit;
mod work;

use std::process::ExitCode;

use refit_protocol::{Outcome, PROTOCOL_VERSION};

const USAGE: &str = "\
Usage: refit-agent step | work | --version

Refit runs this program on nodes. To upgrade a cluster, use `refit upgrade`.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_str()).collect();
    let succeeded = match arguments[..] {
        [Some("step")] => pod::run().map(|outcome| outcome == Outcome::Done),
        [Some("work")] => work::run(&state::State::on_host()).map(|()| true),
        [Some("--version")] => {
            println!("refit-agent {} (protocol {PROTOCOL_VERSION})", env!("CARGO_PKG_VERSION"));
            Ok(true)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match succeeded {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            log(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to the pod's log or the unit's. A closed log must not stop a restore, so this cannot fail.
fn log(line: impl std::fmt::Display) {
    use std::io::Write;
    let line = refit_protocol::printable(&excerpt::redacted(&line.to_string()));
    if cfg!(test) {
        // The test harness captures only the macro's output.
        eprintln!("{line}");
    } else {
        writeln!(std::io::stderr(), "{line}").ok();
    }
}
