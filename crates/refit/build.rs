//! Builds the static agent that `refit` carries to nodes, so that `cargo install` is all that a user needs.
//!
//! Cargo cannot yet depend on another package's program, hence a second Cargo with a target folder of its own.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const OPT_OUT: &str = "REFIT_WITHOUT_AGENT";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={OPT_OUT}");
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    let carried = out.join("refit-agent");
    // A debug build would pay for this at every edit. It takes --agent-file instead.
    let is_wanted = env::var("PROFILE")? == "release" && env::var_os(OPT_OUT).is_none();
    if !is_wanted || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(fs::write(carried, "")?);
    }
    for input in ["../agent", "../protocol", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }

    let folder = out.join("target");
    let built = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--profile=shipped", "--package=refit-agent", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        // It must run on any host, so it has no libc to find and takes no flag that was meant for this machine.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        // A build folder that the user has configured is locked by the Cargo that runs this.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !built.success() {
        println!(
            "cargo::error=cannot build the static agent. If the linker lacks a static libc, install it \
             (glibc-static on Fedora and RHEL). Or set {OPT_OUT}=1, and give refit an --agent-image."
        );
        return Ok(());
    }
    fs::copy(folder.join(target).join("shipped/refit-agent"), carried)?;
    Ok(())
}
