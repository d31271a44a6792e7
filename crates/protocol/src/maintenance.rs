//! What a host can need besides a new version of Kubernetes, and what it turns out to need.

use serde::{Deserialize, Serialize};

use crate::{printable, shortened};

/// What each selected node gets once in a run, if it needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct Maintenance {
    /// `if-required` reboots a host that has /var/run/reboot-required, or for which `needs-restarting -r` says so.
    /// `always` reboots every host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    /// The updates to install through apt or dnf: `security` or `all`. They cannot be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_updates: Option<OsUpdates>,
    /// Give hosts what `kubelet-config` and `kubeadm-config` say now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sync_config: bool,
    /// Renew kubeadm's certificates and kubeconfigs that expire within this many days.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schemars", schemars(range(min = 1, max = 36_500)))]
    pub renew_certificates: Option<u32>,
}

impl Maintenance {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Reboot {
    IfRequired,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum OsUpdates {
    Security,
    All,
}

/// What a host needs, of all that it was asked about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct Due {
    /// Whether it is to be rebooted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboot: bool,
    /// How many packages are to be updated.
    #[serde(skip_serializing_if = "is_zero")]
    pub os_updates: u32,
    /// How many of those are security updates.
    #[serde(skip_serializing_if = "is_zero")]
    pub security_updates: u32,
    /// The first of those packages, each with its new version.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// The first of the kubelet's settings that change. A value shows only if it cannot be a secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kubelet_settings: Vec<String>,
    /// The same for the static pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub control_plane_settings: Vec<String>,
    /// The certificates to renew, by kubeadm's names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<String>,
    /// When the first of a control plane's certificates expires, whether that is soon or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates_expire_at: Option<String>,
    /// Which of containerd and the CNI plugins are to be replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runtime: Vec<String>,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Due {
    pub fn is_nothing(&self) -> bool {
        !self.reboot && self.os_updates == 0 && !self.restarts_components()
    }

    pub fn restarts_kubelet(&self) -> bool {
        !self.kubelet_settings.is_empty() || !self.runtime.is_empty()
    }

    pub fn restarts_static_pods(&self) -> bool {
        !self.control_plane_settings.is_empty() || !self.certificates.is_empty()
    }

    pub fn restarts_components(&self) -> bool {
        self.restarts_kubelet() || self.restarts_static_pods()
    }

    /// Such as `3 OS updates` and `a reboot`, in the order in which a host gets them.
    pub fn summary(&self) -> Vec<String> {
        let count = |number: usize, noun: &str| {
            (number > 0).then(|| format!("{number} {noun}{}", if number == 1 { "" } else { "s" }))
        };
        let is_all_security = self.security_updates == self.os_updates;
        let updates =
            count(self.os_updates as usize, if is_all_security { "security update" } else { "OS update" });
        let counted = [
            count(self.kubelet_settings.len(), "kubelet setting"),
            count(self.control_plane_settings.len(), "control-plane setting"),
            count(self.certificates.len(), "certificate"),
            updates.map(|text| match self.security_updates {
                security if security == 0 || is_all_security => text,
                security => format!("{text} ({security} for security)"),
            }),
            self.reboot.then(|| "a reboot".to_owned()),
        ];
        self.runtime.iter().cloned().chain(counted.into_iter().flatten()).collect()
    }

    pub(crate) fn tidy(&mut self) {
        let lists = [
            (&mut self.packages, 60),
            (&mut self.kubelet_settings, 20),
            (&mut self.control_plane_settings, 20),
            (&mut self.certificates, 16),
            (&mut self.runtime, 2),
        ];
        for (list, most) in lists {
            list.truncate(most);
            for item in list {
                *item = shortened(&printable(item), 100);
            }
        }
        self.certificates_expire_at.take_if(|time| time.len() > 40 || printable(time) != *time);
    }

    /// Drops one detail, but never a list's last item, which says that there is work. False if none is left.
    pub(crate) fn shrink(&mut self) -> bool {
        let lists = [&mut self.kubelet_settings, &mut self.control_plane_settings, &mut self.certificates];
        let longest = lists.into_iter().filter(|list| list.len() > 1).max_by_key(|list| list.len());
        self.packages.pop().or_else(|| longest?.pop()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outcome, Report};

    #[test]
    fn a_report_of_much_work_fits_and_keeps_each_kind() {
        let many = vec!["\u{1b}".to_owned() + &"é".repeat(300); 500];
        let due = Due {
            os_updates: 500,
            packages: many.clone(),
            kubelet_settings: many.clone(),
            control_plane_settings: many.clone(),
            certificates: many,
            ..Due::default()
        };
        let report =
            Report { due: Some(due.into()), log: vec!["a warning".into()], ..Report::new(Outcome::Done, "") };
        let report = Report::decode(&report.encode()).unwrap();
        let due = report.due.unwrap();
        assert_eq!((due.summary().len(), due.os_updates, report.log.len()), (4, 500, 1));
    }

    #[test]
    fn a_summary_counts_security_updates_apart() {
        let of =
            |os_updates, security_updates| Due { os_updates, security_updates, ..Due::default() }.summary();
        assert_eq!(
            [of(1, 1), of(3, 0), of(3, 2)].concat(),
            ["1 security update", "3 OS updates", "3 OS updates (2 for security)"]
        );
        assert!(of(0, 0).is_empty());
    }
}
