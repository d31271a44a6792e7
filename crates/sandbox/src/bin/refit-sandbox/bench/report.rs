//! A table on standard error for each run, and a line of JSON on standard output.

use anyhow::{Result, ensure};
use serde_json::json;

use super::figure::Figure;

pub struct Report {
    /// Known only of the `refit` that was built with this program.
    build: Option<&'static str>,
    cores: usize,
    benchmark: String,
    size: String,
    shortfalls: Vec<String>,
}

impl Report {
    pub fn new(is_own_build: bool) -> Result<Self> {
        Ok(Self {
            build: is_own_build.then_some(if cfg!(debug_assertions) { "debug" } else { "release" }),
            cores: std::thread::available_parallelism()?.get(),
            benchmark: String::new(),
            size: String::new(),
            shortfalls: Vec::new(),
        })
    }

    pub fn begin(&mut self, benchmark: String, size: String) {
        (self.benchmark, self.size) = (benchmark, size);
        let build = self.build.map(|build| format!("{build} build, ")).unwrap_or_default();
        eprintln!("{}, {} ({build}{} cores)", self.benchmark, self.size, self.cores);
    }

    pub fn end(&mut self, outcome: &Result<Vec<Figure>>) {
        let Self { build, cores, benchmark, size, shortfalls } = self;
        let mut line = json!({"benchmark": benchmark, "size": size, "cores": cores});
        if let Some(build) = build {
            line["build"] = json!(build);
        }
        match outcome {
            Ok(figures) => {
                eprintln!("\n{}\n", figures.iter().map(Figure::row).collect::<Vec<_>>().join("\n"));
                let missed = figures.iter().filter(|figure| figure.is_missed());
                shortfalls.extend(missed.map(|figure| format!("{benchmark}, {size}: {}", figure.name)));
                line["figures"] = json!(figures);
            }
            Err(error) => {
                eprintln!("\n  FAILED: {error:#}\n");
                shortfalls.push(format!("{benchmark}, {size}: it failed"));
                line["error"] = json!(format!("{error:#}"));
            }
        }
        println!("{line}");
    }

    pub fn verdict(self) -> Result<()> {
        ensure!(self.shortfalls.is_empty(), "these fell short:\n  {}", self.shortfalls.join("\n  "));
        Ok(())
    }
}
