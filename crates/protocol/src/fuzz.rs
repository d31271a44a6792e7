//! Seeded text, most of it nearly right, for every parser here.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{ArchiveDigest, Digest, InvalidSource, ProxyUrl, Report, Source, Version, printable};

/// What is accepted survives being stored, and neither it nor a refusal can drive a terminal.
fn check<T: FromStr<Err: Display + Debug> + Display + Debug + PartialEq>(text: &str) {
    let shown = match text.parse::<T>() {
        Ok(value) => {
            assert_eq!(value.to_string().parse::<T>().unwrap(), value);
            value.to_string()
        }
        Err(error) => error.to_string(),
    };
    assert!(!shown.contains(char::is_control) && shown.len() < 1000, "{shown:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn versions(text in r"(?s)[vV ]?[0-9]{1,3}\.[0-9]{1,21}\.[0-9]([-+][a-z0-9.]{0,70})?.?|.{0,300}") {
        check::<Version>(&text);
        if let Ok(version) = text.parse::<Version>() {
            let other = Version::new(1, 34, 3);
            prop_assert!(version.to_string().len() <= 64);
            prop_assert!(version.minors_behind(&other) == 0 || version.is_older_than(&other));
        }
    }

    #[test]
    fn sources_and_proxies(text in r"(?s) ?(https?://|file://|image:|.{0,3})[a-z/:.]{0,8}.?[a-z/@ ]{0,3}") {
        check::<Source>(&text);
        check::<ProxyUrl>(&text);
    }

    #[test]
    fn digests(text in r"(?s)(.{0,2}|arm64[/=])?(kubelet=|KUBEADM=)?[0-9a-fA-F]{63,64}.?") {
        check::<Digest>(&text);
        check::<ArchiveDigest>(&text);
    }

    #[test]
    fn termination_messages(
        words in prop::collection::vec("(?s).{0,200}", 1..5),
        outcome in "done|broken|.{0,2}",
        protocol in 0..4,
        kept in prop_oneof![Just(usize::MAX), 0..300_usize],
    ) {
        let findings: Vec<_> = words.iter().map(|it| json!({"check": it, "message": it})).collect();
        let whole = json!({"protocol": protocol, "outcome": outcome, "message": words[0],
                           "findings": findings, "log": words, "images": words}).to_string();
        let text = &whole[..whole.floor_char_boundary(kept)];
        if let Ok(report) = Report::decode(text) {
            prop_assert_eq!(text, &whole);
            let findings = report.findings.iter().flat_map(|it| [&it.check, &it.message]);
            for shown in findings.chain(&report.log).chain(&report.images).chain([&report.message]) {
                prop_assert_eq!(&printable(shown), shown);
            }
            prop_assert_eq!(Report::decode(&report.encode()).unwrap().outcome, report.outcome);
        }
    }
}

#[test]
fn each_limit_is_named() {
    let version = |length: usize| format!("v1.34.3-{}", "a".repeat(length - 8)).parse::<Version>();
    assert!(version(64).is_ok());
    assert!(version(65).unwrap_err().to_string().ends_with("give at most 64 characters, as in v1.34.3"));

    let source = |length: usize| format!("file:///{}", "é".repeat(length - 8)).parse::<Source>();
    assert!(source(1024).is_ok());
    assert_eq!(source(1025), Err(InvalidSource::TooLong));

    let report =
        |length| Report::decode(&format!("{:length$}", r#"{"protocol":2,"outcome":"done","message":""}"#));
    assert!(report(4096).is_ok());
    assert_eq!(report(4097).unwrap_err().to_string(), "it is malformed: it has more than 4096 bytes");
}
