use clap::Parser;

use super::*;
use crate::args::{Cli, Command};

const LIMITS: &str = "-l pool=a --canary 2 --window 22:00-04:00";
const CONSENTS: &str = "--force --delete-emptydir-data --skip-blocked-nodes";

impl Goal {
    fn asked(&self) -> ClusterUpgradeSpec {
        self.spec(self.exact_version())
    }
}

fn goal(flags: &str) -> Goal {
    let words = ["refit", "plan"].into_iter().chain(flags.split(' '));
    let Command::Plan { goal, .. } = Cli::parse_from(words).command else { unreachable!() };
    goal
}

fn rerun(first: &str, second: &str) -> Result<(ClusterUpgradeSpec, Rerun)> {
    let mut second = goal(second);
    let standing = ClusterUpgradeSpec::to(second.exact_version().unwrap().clone());
    let rerun = carry_over(&mut second, &goal(first).asked(), &standing)?;
    Ok((second.asked(), rerun))
}

fn pin(digit: &str) -> String {
    format!("--digest kubelet={}", digit.repeat(64))
}

#[test]
fn a_rerun_changes_only_the_flags_given() {
    let first = format!("--to 1.34.3 {LIMITS} {CONSENTS} {}", pin("a"));
    for selector in ["", " -l pool=a"] {
        let (spec, rerun) = rerun(&first, &format!("--to 1.34.3 --kubelet-timeout 5m{selector}")).unwrap();
        assert_eq!(spec, goal(&format!("{first} --kubelet-timeout 5m")).asked());
        assert!(rerun.is_same_run);
    }
}

#[test]
fn another_version_or_selector_keeps_the_limits_and_not_the_consents() {
    let first = format!("--to 1.34.3 {LIMITS} {CONSENTS}");
    for (second, expected) in [
        ("--to 1.34.4", format!("--to 1.34.4 {LIMITS}")),
        ("--to 1.34.4 --force", format!("--to 1.34.4 {LIMITS} --force")),
        ("--to 1.34.3 -l pool=b", format!("--to 1.34.3 {}", LIMITS.replace("=a", "=b"))),
    ] {
        let (spec, rerun) = rerun(&first, second).unwrap();
        assert_eq!(spec, goal(&expected).asked(), "{second}");
        assert!(!rerun.is_same_run);
    }
}

#[test]
fn digests_stay_with_their_version() {
    let first = format!("--to 1.34.3 {}", pin("a"));
    let refusal = rerun(&first, "--to 1.34.4").err().unwrap().to_string();
    assert!(refusal.contains("give --digest for the new version"), "{refusal}");
    let second = format!("--to 1.34.4 {}", pin("b"));
    assert_eq!(rerun(&first, &second).unwrap().0, goal(&second).asked());
    assert_eq!(rerun(&first, "--to 1.34.3 -l a=b").unwrap().0, goal(&format!("{first} -l a=b")).asked());
}

#[test]
fn a_reset_keeps_nothing_and_says_what_goes() {
    let (spec, rerun) = rerun(&format!("--to 1.34.3 {LIMITS} {}", pin("a")), "--to 1.34.3 --reset").unwrap();
    assert_eq!(spec, goal("--to 1.34.3").asked());
    assert!(!rerun.is_same_run && rerun.remark.contains("Changed  nodeSelector: pool=a → none"));
}

#[test]
fn the_remark_names_what_stays_changes_and_ends() {
    let (_, rerun) = rerun("--to 1.34.3 -l pool=a --force", "--to 1.34.4 --max-unavailable 3").unwrap();
    let expected = "\
This begins a new run in place of the unfinished one to v1.34.3, and keeps its limits; --reset starts afresh.
  Kept     nodeSelector: pool=a
  Changed  drain.force: true → false
  Changed  maxUnavailable: 1 → 3
  Changed  version: v1.34.3 → v1.34.4
  A consent ends with its run. If you still mean it, add --force.";
    assert_eq!(rerun.remark, expected);
}
