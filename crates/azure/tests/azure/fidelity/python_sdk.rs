//! Microsoft's Python SDK as the simulator's client.

use std::path::Path;
use std::time::Duration;

use refit_azure::Kind;
use refit_sandbox::azure::{Effect, Options};
use serde_json::json;
use tokio::process::Command;

use crate::world::World;

#[tokio::test]
async fn microsofts_sdk_can_use_the_simulator() {
    let Some(python) = std::env::var_os("REFIT_AZURE_PYTHON").filter(|python| !python.is_empty()) else {
        return super::skip(
            "set REFIT_AZURE_PYTHON to a Python that has crates/azure/tests/python/requirements.txt",
        );
    };
    let operation_time = Duration::from_millis(100);
    let world =
        World::with(Options { page_size: 2, throttling: true, operation_time, ..Options::default() }).await;
    let vm = ["a", "b", "c", "doomed", "limited"].map(|name| world.add_vm(name))[0].clone();
    let pool = world.id(Kind::ManagedCluster, "cluster").child(Kind::AgentPool, "pool").unwrap();
    for id in [
        vm.child(Kind::VmExtension, "billing").unwrap(),
        world.id(Kind::VirtualNetwork, "net").child(Kind::Subnet, "nodes").unwrap(),
        world.id(Kind::DiskEncryptionSet, "keys"),
        pool.child(Kind::Machine, "machine").unwrap(),
    ] {
        world.azure.put(id.as_str(), json!({})).unwrap();
    }
    world.azure.add_community_image("gallery", "image", "1.0.0", Some("2025-01-02T03:04:05Z")).unwrap();
    world.azure.add_node_image("AKSUbuntu", "2404gen2containerd", "202501.02.0").unwrap();
    world.azure.add_vm_size("Small", &[("vCPUs", "2")]).unwrap();
    world.once("PATCH", "/doomed?", Effect::fail_operation("AllocationFailed"));
    world.once("GET", "/limited?", Effect::Throttle { seconds: 1 });

    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    // Tests run in their own crate, but people name the interpreter from the workspace.
    let python = if Path::new(&python).components().count() > 1 {
        manifest.join("../..").join(python)
    } else {
        python.into()
    };
    let output = Command::new(python)
        .arg(manifest.join("tests/python/drive_simulator.py"))
        // No proxy and no real credential reaches the script.
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(world.azure.variables())
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(world.stored(&vm)["tags"], json!({"Team": "blue", "merged": "yes"}));
    assert_eq!(world.statuses().iter().filter(|status| **status == 429).count(), 1);
}
