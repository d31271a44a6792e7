//! Benchmarks of the real `refit`. Each has a file, a variant and an arm here.

mod karpenter;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Benchmark {
    /// Add an identity to 1,000 VMs under Azure's rate limits, then audit them at rest
    Karpenter,
}

impl Benchmark {
    async fn measure(self) -> Result<Vec<Figure>> {
        match self {
            Self::Karpenter => karpenter::measure().await,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figure {
    name: &'static str,
    value: f64,
    unit: &'static str,
    at_most: Option<f64>,
}

impl Figure {
    /// Rounds to two decimals.
    fn new(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self { name, value: (value * 100.0).round() / 100.0, unit, at_most: None }
    }

    fn count(name: &'static str, count: usize) -> Self {
        Self::new(name, number(count), "")
    }

    fn at_most(self, target: f64) -> Self {
        Self { at_most: Some(target), ..self }
    }

    fn is_missed(&self) -> bool {
        self.at_most.is_some_and(|target| self.value > target)
    }

    fn row(&self) -> String {
        let verdict = if self.is_missed() { "MISSED" } else { "met" };
        let target = self.at_most.map(|target| format!("at most {target}: {verdict}")).unwrap_or_default();
        format!("  {:<44}{:>9} {:<4}{target}", self.name, self.value, self.unit).trim_end().to_owned()
    }
}

fn number(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}

/// Tables go to standard error and a line of JSON for each to standard output. A missed target is an error.
pub async fn run(only: Option<Benchmark>) -> Result<()> {
    crate::refit::ensure_built()?;
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let cores = std::thread::available_parallelism()?;
    let mut missed = Vec::new();
    for &benchmark in only.as_ref().map_or(Benchmark::value_variants(), std::slice::from_ref) {
        eprintln!("{benchmark:?} ({build} build, {cores} cores)");
        let figures = benchmark.measure().await?;
        eprintln!("\n{}\n", figures.iter().map(Figure::row).collect::<Vec<_>>().join("\n"));
        println!("{}", json!({"benchmark": benchmark, "build": build, "cores": cores, "figures": figures}));
        missed.extend(figures.iter().filter(|figure| figure.is_missed()).map(|figure| figure.name));
    }
    ensure!(missed.is_empty(), "missed the target for: {}", missed.join("; "));
    Ok(())
}
