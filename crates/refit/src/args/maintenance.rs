//! The flags for what hosts get besides a new version.

use clap::Args;
use refit_api::Procedure;
use refit_protocol::{Maintenance, OsUpdates, Reboot};

use super::goal::one_of;

const GOALS: &str = "Maintenance";

#[derive(Args)]
pub struct Goals {
    /// Reboot each node, or only those that require it. With --to, always is only for nodes that get the new version
    /// [default if given: always]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "always", help_heading = GOALS)]
    #[arg(value_parser = one_of::<Reboot>(&["always", "if-required"]))]
    reboot: Option<Reboot>,
    /// Install these updates through apt or dnf; Kubernetes' own packages stay
    #[arg(long, value_name = "WHICH", value_parser = one_of::<OsUpdates>(&["security", "all"]), help_heading = GOALS)]
    os_updates: Option<OsUpdates>,
    /// Give hosts what the ConfigMaps kubelet-config and kubeadm-config say now
    #[arg(long, help_heading = GOALS)]
    sync_config: bool,
    /// Renew kubeadm's certificates and kubeconfigs that expire within so many days
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..=36_500), help_heading = GOALS)]
    renew_certificates: Option<u32>,
}

impl Goals {
    pub fn is_given(&self) -> bool {
        self.reboot.is_some()
            || self.os_updates.is_some()
            || self.sync_config
            || self.renew_certificates.is_some()
    }

    /// Sets what the flags that were given say, and leaves the rest.
    pub fn apply_flags(&self, procedure: &mut Procedure, has_version: bool) {
        let Maintenance { reboot, os_updates, sync_config, renew_certificates } = &mut procedure.maintenance;
        match self.reboot {
            // So the same command again reboots nothing.
            Some(Reboot::Always) if has_version => (procedure.reboot, *reboot) = (true, None),
            Some(when) => (procedure.reboot, *reboot) = (false, Some(when)),
            None => {}
        }
        *os_updates = self.os_updates.or(*os_updates);
        *sync_config |= self.sync_config;
        *renew_certificates = self.renew_certificates.or(*renew_certificates);
    }
}
