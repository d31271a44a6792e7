//! The etcd and CoreDNS that each kubeadm installs, for a plan that has no kubeadm to ask.
//!
//! Source: `kubeadm config images list` of each release that is listed.

use super::minor_of;
use crate::Version;

/// A release's minor version and patch, then its etcd 3 and its CoreDNS 1.
type Row = ((u64, u64), (u64, u64), (u64, u64));

const BUNDLED: &[Row] = &[
    ((29, 4), (5, 12), (11, 1)),
    ((30, 3), (5, 12), (11, 1)),
    ((31, 4), (5, 15), (11, 3)),
    ((32, 3), (5, 16), (11, 3)),
    ((33, 4), (5, 21), (12, 0)),
    ((34, 0), (6, 4), (12, 1)),
    ((34, 3), (6, 5), (12, 1)),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Bundled {
    pub etcd: Version,
    pub coredns: Version,
    /// False if these are another patch release's.
    pub is_exact: bool,
}

/// By the nearest release of the same minor version that the table has.
pub fn bundled(kubeadm: &Version) -> Option<Bundled> {
    let rows = BUNDLED.iter().filter(|((minor, _), ..)| minor_of(kubeadm) == (1, *minor));
    let &((_, patch), etcd, coredns) = rows.min_by_key(|((_, patch), ..)| patch.abs_diff(kubeadm.patch()))?;
    Some(Bundled {
        etcd: Version::new(3, etcd.0, etcd.1),
        coredns: Version::new(1, coredns.0, coredns.1),
        is_exact: patch == kubeadm.patch(),
    })
}

/// The first release of the minor version of etcd that this kubeadm installs.
pub fn etcd_series(kubeadm: &Version) -> Option<Version> {
    match minor_of(kubeadm) {
        (1, 22..=33) => Some(Version::new(3, 5, 0)),
        (1, 34..=36) => Some(Version::new(3, 6, 0)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::v;
    use super::*;

    #[test]
    fn an_unlisted_patch_takes_its_neighbours_versions_and_says_so() {
        let found = |kubeadm| bundled(&v(kubeadm)).map(|it| (it.etcd, it.is_exact));
        assert_eq!(found("1.34.0"), Some((v("3.6.4"), true)));
        assert_eq!(found("1.34.9"), Some((v("3.6.5"), false)));
        assert_eq!(found("1.99.0"), None);
    }

    #[test]
    fn the_two_tables_agree() {
        for &((minor, patch), (series, _), _) in BUNDLED {
            assert_eq!(etcd_series(&Version::new(1, minor, patch)), Some(Version::new(3, series, 0)));
        }
    }
}
