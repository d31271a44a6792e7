//! Benchmarks of the real `refit`. Each has a file, a variant and an arm here.

mod aso_pools;
mod chain;
mod cost;
mod figure;
mod karpenter;
mod large_cluster;
mod report;
mod rollout;
mod scale_set_pools;
mod soak;
mod stage;
mod workload_clusters;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use futures::FutureExt;
use refit_sandbox::ControlPlane;

use self::figure::Figure;
pub use self::karpenter::until_stamped;
use self::report::Report;
pub use self::scale_set_pools::settle as settle_pool;
use crate::refit::Refit;

#[derive(Args)]
pub struct Flags {
    /// Run only these [default: all but the soak]
    #[arg(value_name = "NAME")]
    names: Vec<Benchmark>,
    /// Run only this size [default: both, and compare them]
    #[arg(long)]
    size: Option<Size>,
    /// The refit to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE", env = "REFIT_BENCH_PROGRAM")]
    refit: Option<PathBuf>,
    /// How long the soak lasts
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..=10_000))]
    soak_minutes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    /// Upgrade 100 workers that run 1,000 pods, 10 at a time
    Rollout,
    /// The same with no pods
    EmptyRollout,
    /// Upgrade 10 machines through EKS Anywhere's annotation
    Chain,
    /// Bring 200 ASO-managed pools to ready
    AsoPools,
    /// Bring scale-set pools of 1,000 machines to ready
    ScaleSetPools,
    /// Plan and upgrade 5,000 nodes that run 50,000 pods
    LargeCluster,
    /// Watch 200 workload clusters at rest, then lose some
    WorkloadClusters,
    /// Add an identity to 1,000 VMs under Azure's rate limits, then audit them at rest
    Karpenter,
    /// Keep every family busy, and check that memory, tasks and sockets stay flat
    Soak,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Size {
    Tenth,
    Full,
}

impl Size {
    fn of(self, full: usize) -> usize {
        match self {
            Self::Tenth => full / 10,
            Self::Full => full,
        }
    }
}

/// One run of one benchmark.
struct Bench {
    size: Size,
    program: Option<PathBuf>,
}

impl Bench {
    fn refit(&self, plane: &ControlPlane, variables: impl IntoIterator<Item = (String, String)>) -> Refit {
        Refit::new(plane, variables).program(self.program.as_deref())
    }
}

/// A missed target or a failed benchmark is an error, but only once all have run.
pub async fn run(flags: Flags) -> Result<()> {
    match &flags.refit {
        Some(file) => {
            ensure!(file.is_file(), "{} is not a file; give --refit the program itself", file.display())
        }
        None => crate::refit::ensure_built()?,
    }
    let mut names = flags.names.clone();
    if names.is_empty() {
        names.extend(Benchmark::value_variants().iter().filter(|&&it| it != Benchmark::Soak));
    }
    let mut report = Report::new(flags.refit.is_none())?;
    for benchmark in names {
        let sizes = match flags.size {
            _ if benchmark == Benchmark::Soak => vec![Size::Full],
            Some(size) => vec![size],
            None => vec![Size::Tenth, Size::Full],
        };
        let mut measured = Vec::new();
        for size in sizes {
            report.begin(word(&benchmark), word(&size));
            let outcome = measure(benchmark, size, &flags).await;
            report.end(&outcome);
            measured.extend(outcome);
        }
        if let [tenth, full] = &measured[..] {
            report.begin(word(&benchmark), "growth".to_owned());
            report.end(&Ok(figure::growth(tenth, full)));
        }
    }
    report.verdict()
}

async fn measure(benchmark: Benchmark, size: Size, flags: &Flags) -> Result<Vec<Figure>> {
    let bench = &Bench { size, program: flags.refit.clone() };
    let work = match benchmark {
        Benchmark::Rollout => rollout::loaded(bench).boxed_local(),
        Benchmark::EmptyRollout => rollout::empty(bench).boxed_local(),
        Benchmark::Chain => chain::measure(bench).boxed_local(),
        Benchmark::AsoPools => aso_pools::measure(bench).boxed_local(),
        Benchmark::ScaleSetPools => scale_set_pools::measure(bench).boxed_local(),
        Benchmark::LargeCluster => large_cluster::measure(bench).boxed_local(),
        Benchmark::WorkloadClusters => workload_clusters::measure(bench).boxed_local(),
        Benchmark::Karpenter => karpenter::measure(bench).boxed_local(),
        Benchmark::Soak => soak::measure(bench, Duration::from_mins(flags.soak_minutes)).boxed_local(),
    };
    let figures = work.await?.into_iter();
    Ok(figures.map(|figure| if size == Size::Full { figure } else { figure.without_peer() }).collect())
}

fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
