//! Refit beside other projects' own programs, which are taken by path.

mod capz;
mod compare;
mod isolation;
mod karpenter;
mod measure;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use refit_sandbox::{ControlPlane, User};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Flags {
    /// [default: all but those that measure]
    #[arg(value_enum)]
    scenarios: Vec<Scenario>,
    /// Where the other programs' logs stay
    #[arg(long, value_name = "FOLDER", default_value = "target/interop")]
    logs: PathBuf,
    /// How many machines or claims to measure
    #[arg(long, value_name = "N", default_value_t = 1000)]
    size: usize,
    /// This process is the one inside the namespaces
    #[arg(long, hide = true)]
    isolated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Scale sets beside the manager at `$CAPZ_MANAGER`
    Capz,
    /// Classes, claims and images beside the controller at `$KARPENTER`
    Karpenter,
    /// Time and cost of making machines, CAPZ's and then Refit's
    CapzCost,
    /// Time and cost of updating claims, Karpenter's and then Refit's
    KarpenterCost,
}

/// What a scenario is given.
pub struct Setting<'a> {
    program: &'a Path,
    logs: &'a Path,
    size: usize,
}

impl Scenario {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The variable that names its program.
    fn variable(self) -> &'static str {
        match self {
            Self::Capz | Self::CapzCost => "CAPZ_MANAGER",
            Self::Karpenter | Self::KarpenterCost => "KARPENTER",
        }
    }

    fn measures(self) -> bool {
        matches!(self, Self::CapzCost | Self::KarpenterCost)
    }

    fn program(self) -> Result<PathBuf> {
        let variable = self.variable();
        let path = std::env::var_os(variable).filter(|path| !path.is_empty());
        let path = path.with_context(|| format!("set {variable} to the path of its program"))?;
        ensure!(
            refit_sandbox::upstream().is_some(),
            "set REFIT_UPSTREAM to the folder of other projects' CRDs"
        );
        std::fs::canonicalize(&path).with_context(|| format!("{variable} names no file: {}", path.display()))
    }

    async fn play(self, setting: &Setting<'_>) -> Result<()> {
        match self {
            Self::Capz => Box::pin(capz::play(setting)).await,
            Self::Karpenter => Box::pin(karpenter::play(setting)).await,
            Self::CapzCost => Box::pin(measure::machines(setting)).await,
            Self::KarpenterCost => Box::pin(measure::claims(setting)).await,
        }
    }
}

/// A scenario that lacks its program is skipped, unless it was asked for by name.
pub async fn run(flags: Flags) -> Result<()> {
    if let (true, [scenario]) = (flags.isolated, &flags.scenarios[..]) {
        isolation::prepare(&flags.logs)?;
        return scenario
            .play(&Setting { program: &scenario.program()?, logs: &flags.logs, size: flags.size })
            .await;
    }
    crate::refit::ensure_built()?;
    std::fs::create_dir_all(&flags.logs).with_context(|| format!("cannot make {}", flags.logs.display()))?;
    let is_chosen = |it: &&Scenario| {
        if flags.scenarios.is_empty() { !it.measures() } else { flags.scenarios.contains(it) }
    };
    let mut failed = Vec::new();
    for scenario in Scenario::value_variants().iter().filter(is_chosen) {
        let (name, started) = (scenario.name(), Instant::now());
        if let Err(cause) = scenario.program() {
            ensure!(flags.scenarios.is_empty(), "cannot run {name}: {cause:#}");
            println!("SKIPPED {name}: {cause:#}");
            continue;
        }
        println!("== {name}");
        let (logs, size) = (flags.logs.canonicalize()?.display().to_string(), flags.size.to_string());
        if isolation::run(&["interop", "--isolated", "--logs", &logs, "--size", &size, &name]).await? {
            println!("PASSED {name} in {:.0?}", started.elapsed());
        } else {
            println!("FAILED {name}; the logs are in {logs}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn saw(what: &str) {
    println!("  ok: {what}");
}

async fn apply<K>(api: &Api<K>, name: &str, mut object: Value) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
    object["metadata"]["name"] = json!(name);
    api.patch(name, &PatchParams::apply("sandbox").force(), &Patch::Apply(object)).await?;
    Ok(())
}

fn kubeconfig_of(plane: &ControlPlane) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(plane.kubeconfig(User::System))?)?)
}

/// In base64.
fn authority_of(plane: &ControlPlane) -> Result<Value> {
    Ok(kubeconfig_of(plane)?["clusters"][0]["cluster"]["certificate-authority-data"].take())
}
