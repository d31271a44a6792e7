//! A control plane's certificates. kubeadm renews them as it upgrades, but cannot begin with one expired.
//!
//! A worker needs no such check: with its certificate expired, no agent starts there.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use refit_protocol::Version;
use refit_protocol::releases::Change;
use serde::Deserialize;

use super::check::{Check, Findings};
use crate::host::command::Command;
use crate::host::manifests::{self, API_SERVER};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listing {
    certificates: Vec<Certificate>,
    certificate_authorities: Vec<Certificate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Certificate {
    name: String,
    expiration_date: Option<String>,
    /// In seconds.
    residual_time: i64,
    externally_managed: bool,
    missing: bool,
}

pub fn expired(kubeadm: &Path, version: &Version) -> Result<Vec<String>> {
    // An older kubeadm prints only a table.
    if !Change::KubeadmListsCertificatesAsJson.applies_to(version) {
        return Ok(Vec::new());
    }
    Ok(problems(&list(kubeadm)?))
}

/// Notes those that expire within `days`, and names those of them that kubeadm cannot renew.
pub fn find_due(kubeadm: &Path, version: &Version, days: u32, findings: &mut Findings) -> Result<()> {
    ensure!(
        Change::KubeadmListsCertificatesAsJson.applies_to(version),
        "kubeadm {version} cannot list its certificates for Refit; upgrade to v1.30 or later, which renews them"
    );
    note_due(&list(kubeadm)?, days, findings);
    Ok(())
}

fn note_due(listing: &Listing, days: u32, findings: &mut Findings) {
    /// A certificate is of no use beyond its CA, and kubeadm's last this long.
    const YEAR: u32 = 365;
    let expires_within = |it: &Certificate, days: u32| it.residual_time < i64::from(days) * 86_400;
    let date = |it: &Certificate| it.expiration_date.clone().unwrap_or_else(|| "an unknown date".to_owned());
    let leaves = || listing.certificates.iter().filter(|it| !it.missing);
    findings.due.certificates_expire_at =
        leaves().min_by_key(|it| it.residual_time).and_then(|it| it.expiration_date.clone());
    let (external, own): (Vec<_>, Vec<_>) =
        leaves().filter(|it| expires_within(it, days)).partition(|it| it.externally_managed);
    findings.due.certificates = own.iter().map(|it| it.name.clone()).collect();
    if let Some(first) = external.iter().min_by_key(|it| it.residual_time) {
        let names: Vec<_> = external.iter().map(|it| &*it.name).collect();
        let problem = format!(
            "an external CA must renew {}, by {}; have it issue new ones",
            names.join(", "),
            date(first)
        );
        findings.add(Check::Certificates, [problem]);
    }
    for ca in
        listing.certificate_authorities.iter().filter(|it| !it.missing && expires_within(it, days.max(YEAR)))
    {
        findings.note(format!(
            "the CA {} expires at {}, and Refit renews no CA; rotate it before then",
            ca.name,
            date(ca)
        ));
    }
}

fn list(kubeadm: &Path) -> Result<Listing> {
    let own = manifests::flag(API_SERVER, "kubelet-client-certificate")?;
    // With no kubeconfig it reads the files and asks no API server, which might refuse them.
    // Only the short `-o` has one name in every release.
    let listing = Command::new(kubeadm)
        .args(["certs", "check-expiration", "-o=json", "--kubeconfig=/dev/null/absent", "--cert-dir"])
        .arg(Path::new(&own).parent().unwrap_or(Path::new("/")))
        .stdout()?;
    serde_json::from_str(&listing).context("cannot understand kubeadm's list of certificates")
}

fn problems(listing: &Listing) -> Vec<String> {
    let leaves = listing.certificates.iter().map(|certificate| {
        let fix = if certificate.externally_managed {
            "have its CA issue a new one".to_owned()
        } else {
            format!("run `kubeadm certs renew {}` on the node", certificate.name)
        };
        (certificate, fix)
    });
    let authorities = listing.certificate_authorities.iter().map(|ca| (ca, "rotate this CA".to_owned()));
    let expired = authorities.chain(leaves).filter(|(it, _)| !it.missing && it.residual_time <= 0);
    let problem = |(certificate, fix): (&Certificate, String)| {
        let date = certificate.expiration_date.as_deref().unwrap_or("an unknown date");
        format!("the certificate {} expired at {date}; {fix}, and restart what uses it", certificate.name)
    };
    expired.map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_expires_soon_is_due_and_what_kubeadm_cannot_renew_is_named() {
        let of = |name: &str, days: i64, externally_managed| Certificate {
            name: name.into(),
            expiration_date: Some(format!("day {days}")),
            residual_time: days * 86_400,
            externally_managed,
            missing: false,
        };
        let certificates =
            vec![of("apiserver", 10, false), of("etcd-peer", 200, false), of("front-proxy-client", 20, true)];
        let listing = Listing {
            certificates,
            certificate_authorities: vec![of("ca", 300, false), of("etcd-ca", 3000, false)],
        };
        let mut findings = Findings::ignoring(&[]);
        note_due(&listing, 15, &mut findings);
        let report = findings.passed(String::new());
        let due = report.due.unwrap();
        assert_eq!(
            (due.certificates, due.certificates_expire_at),
            (vec!["apiserver".into()], Some("day 10".into()))
        );
        assert_eq!(
            report.log,
            ["the CA ca expires at day 300, and Refit renews no CA; rotate it before then"]
        );

        let mut findings = Findings::ignoring(&[]);
        note_due(&listing, 30, &mut findings);
        assert!(
            findings.failed().findings[0].message.starts_with("an external CA must renew front-proxy-client")
        );
    }

    #[test]
    fn what_has_expired_is_named_with_its_fix_and_what_is_missing_is_not() {
        let listing = r#"{"certificates": [
            {"name": "admin.conf", "expirationDate": "2027-12-25T17:17:07Z", "residualTime": 31535936},
            {"name": "super-admin.conf", "expirationDate": null, "residualTime": 0, "missing": true},
            {"name": "apiserver", "expirationDate": "2026-01-01T00:00:00Z", "residualTime": -60}]}"#;
        assert_eq!(
            problems(&serde_json::from_str(listing).unwrap()),
            [
                "the certificate apiserver expired at 2026-01-01T00:00:00Z; run `kubeadm certs renew apiserver` on \
              the node, and restart what uses it"
            ]
        );
    }
}
