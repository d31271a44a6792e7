//! What a process has used, by Linux's `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The unit of `/proc/PID/stat`, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// In user and kernel mode, over all threads.
    pub cpu: Duration,
    pub peak_mib: f64,
    pub resident_mib: f64,
}

impl Usage {
    /// Fails once the process has ended.
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let usage = read("stat").zip(read("status")).and_then(|(stat, status)| Self::parse(&stat, &status));
        usage.with_context(|| format!("/proc shows no running process {pid}; measuring needs Linux"))
    }

    pub fn sockets_of(pid: u32) -> Result<usize> {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).context("cannot list a process's open files")?;
        let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The program's name comes before, and may hold anything.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(|field| field.parse::<u32>().ok()).sum::<Option<u32>>()?;
        let mib = |key: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB"))?;
            Some(kib.parse::<f64>().ok()? / 1024.0)
        };
        Some(Self { cpu: TICK * ticks, peak_mib: mib("VmHWM:")?, resident_mib: mib("VmRSS:")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_children_do_not_count_and_a_zombie_has_no_usage() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 999 999 20 0 1 0";
        let status = "Name:\ta) b\nVmPeak:\t  999999 kB\nVmHWM:\t   20480 kB\nVmRSS:\t    1536 kB\n";
        let usage = Usage { cpu: Duration::from_millis(1500), peak_mib: 20.0, resident_mib: 1.5 };
        assert_eq!(Usage::parse(stat, status), Some(usage));
        assert_eq!(Usage::parse(stat, "Name:\ta) b\nState:\tZ (zombie)\n"), None);
    }
}
