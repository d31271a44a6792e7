//! Today's agent takes over hosts as the first release left them. README.md says how those were recorded.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use refit_protocol::{Outcome, REQUEST_VARIABLE, Report};
use serde_json::{Value, json};

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const UPDATE: &str = "0a1b2c3d-0000-4000-8000-000000000001";

/// The files of a host whose programs are stand-ins.
struct Host(tempfile::TempDir);

fn in_new_namespaces() -> Command {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "--net",
        "--uts",
        "--ipc",
        "--pid",
        "--kill-child",
        "--mount-proc",
    ]);
    command
}

impl Host {
    fn load(recording: &str) -> Option<Self> {
        if !in_new_namespaces().arg("true").output().is_ok_and(|output| output.status.success()) {
            // The test harness would swallow an `eprintln!`.
            writeln!(std::io::stderr(), "SKIPPED: `unshare` cannot make namespaces here").ok();
            return None;
        }
        let host = Self(tempfile::tempdir().unwrap());
        for (path, content) in serde_json::from_str::<BTreeMap<String, Value>>(recording).unwrap() {
            host.write(&path, &content.as_str().map_or_else(|| content.to_string(), str::to_owned));
        }
        host.write("/usr/local/bin/systemctl", include_str!("systemctl.sh"));
        Some(host)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        let mode = if content.starts_with("#!") { 0o755 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// The request is in the first release's protocol, like that of a pod which it left behind.
    #[track_caller]
    fn expect(&self, update: &str, step: &str, outcome: Outcome, version: &str) {
        let request = json!({"protocol": 2, "id": update, "step": step, "node": "w1", "role": "worker",
            "from": OLD, "target": NEW, "source": "file:///var/lib/source", "kubeletTimeoutSeconds": 120,
            "drained": true});
        in_new_namespaces()
            .args(["sh", "-c", include_str!("enter.sh"), "enter.sh"])
            .arg(self.0.path())
            .arg(env!("CARGO_BIN_EXE_refit-agent"))
            .env(REQUEST_VARIABLE, request.to_string())
            .output()
            .map(|output| eprintln!("{}", String::from_utf8_lossy(&output.stderr)))
            .unwrap();
        let report = Report::decode(&self.read("/dev/termination-log")).unwrap();
        assert_eq!(report.outcome, outcome, "{step}: {}", report.message);
        for file in ["kubeadm", "kubelet", "kubectl"].map(|name| format!("/usr/local/bin/{name}")) {
            assert!(self.read(&file).contains(version), "{file} is not {version} after {step}");
        }
        assert!(self.read("/var/lib/kubelet/config.yaml").contains(version));
        assert!(!self.path("/var/lib/refit/staged").exists());
    }
}

#[test]
fn a_host_in_the_middle_of_an_apply_finishes_it_and_rolls_back() {
    let Some(host) = Host::load(include_str!("mid-apply.json")) else { return };
    host.expect(UPDATE, "apply", Outcome::Done, NEW);
    host.expect(UPDATE, "restore", Outcome::Done, OLD);
}

#[test]
fn a_finished_host_repeats_its_answer_and_rolls_back_for_its_own_update_only() {
    let Some(host) = Host::load(include_str!("finished.json")) else { return };
    host.expect(UPDATE, "apply", Outcome::Done, NEW);
    host.expect("another", "restore", Outcome::Untouched, NEW);
    host.expect(UPDATE, "restore", Outcome::Done, OLD);
}

#[test]
fn a_restored_host_repeats_its_answer_and_a_rollback_leaves_it_old() {
    let Some(host) = Host::load(include_str!("restored.json")) else { return };
    host.expect(UPDATE, "apply", Outcome::Restored, OLD);
    host.expect(UPDATE, "restore", Outcome::Done, OLD);
}
