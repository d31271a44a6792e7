//! What a simulated host needs besides a version.

use jiff::{SignedDuration, Timestamp};
use refit_protocol::{Due, Reboot, Request, Role, Step};

use super::Fault;

const PACKAGES: [&str; 3] = ["libssl3 3.0.17-1", "linux-image-6.1.0-40-amd64 6.1.153-1", "openssl 3.0.17-1"];

pub fn of(request: &Request, faults: &[Fault]) -> Due {
    let (goals, mut due) = (request.maintenance, Due::default());
    due.reboot =
        goals.reboot.is_some_and(|it| it == Reboot::Always || faults.contains(&Fault::RebootRequired));
    if goals.os_updates.is_some() && faults.contains(&Fault::SecurityUpdates) {
        (due.os_updates, due.security_updates, due.packages) = (3, 3, PACKAGES.map(str::to_owned).into());
    }
    if goals.sync_config && faults.contains(&Fault::ConfigDrift) {
        due.kubelet_settings.push("maxPods: 110 → 250".into());
    }
    if let Some(days) = goals.renew_certificates.filter(|_| request.role != Role::Worker) {
        let left = if faults.contains(&Fault::CertificatesExpire) { 10 } else { 365 };
        let end = Timestamp::now() + SignedDuration::from_hours(24 * i64::from(left));
        due.certificates_expire_at = Some(end.strftime("%FT%TZ").to_string());
        if left <= days {
            due.certificates = ["admin.conf", "apiserver", "etcd-server"].map(str::to_owned).into();
        }
    }
    due
}

/// The faults that are left once the step has succeeded.
pub fn after(step: Step, faults: &[Fault]) -> Vec<Fault> {
    let left = |&fault| match (step, fault) {
        (Step::UpdateOs, Fault::SecurityUpdates) => Some(Fault::RebootRequired),
        (Step::Reboot, Fault::RebootRequired)
        | (Step::Apply | Step::ControlPlane, Fault::ConfigDrift)
        | (Step::ControlPlane, Fault::CertificatesExpire) => None,
        _ => Some(fault),
    };
    faults.iter().filter_map(left).collect()
}
