//! Gives up the Leases of controllers that have ended, so that their successors need not wait 15 seconds.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::host::kubectl::Kubectl;
use crate::log;
use crate::work::census::lease_path;

/// A leader renews every 2 seconds.
const RENEWAL: Duration = Duration::from_secs(3);

/// Only saves time, so it cannot fail.
pub fn release(kubectl: &Kubectl, ended: &[&str], has_other_control_planes: bool) {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = |name| Some((name, released(kubectl.get(&lease_path(name)).ok()?, &host)?));
    let leases: Vec<_> = ended.iter().copied().filter_map(own).collect();
    if has_other_control_planes && !leases.is_empty() {
        // Another host may have this one's name. Its renewal makes the write below a conflict.
        sleep(RENEWAL);
    }
    for (name, lease) in leases {
        if let Err(error) = kubectl.replace(&lease_path(name), &lease) {
            log(format_args!("the Lease {name} is left to expire: {error:#}"));
        }
    }
}

/// `None` unless a process on this host holds it.
fn released(mut lease: Value, host: &str) -> Option<Value> {
    let holder = lease.pointer_mut("/spec/holderIdentity")?;
    let is_own = holder.as_str()?.rsplit_once('_')?.0 == host;
    *holder = "".into();
    is_own.then_some(lease)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_this_hosts_lease_is_released() {
        let lease =
            |holder| json!({"metadata": {"resourceVersion": "7"}, "spec": {"holderIdentity": holder}});
        assert_eq!(released(lease("cp_1b9d"), "cp"), Some(lease("")));
        for holder in ["cp2_1b9d", "cp_2_1b9d", "cp", ""] {
            assert_eq!(released(lease(holder), "cp"), None, "{holder}");
        }
    }
}
