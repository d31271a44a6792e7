use std::fmt;

/// What asks for NodeUpdates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// A ClusterUpgrade.
    Upgrade,
    /// Cluster API's `UpdateMachine` hook.
    ClusterApi,
    /// EKS Anywhere's annotations and kinds.
    EksAnywhere,
}

impl Trigger {
    pub const ALL: [Self; 3] = [Self::Upgrade, Self::ClusterApi, Self::EksAnywhere];

    /// As in `--controllers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Upgrade => "upgrade",
            Self::ClusterApi => "cluster-api",
            Self::EksAnywhere => "eks-anywhere",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
