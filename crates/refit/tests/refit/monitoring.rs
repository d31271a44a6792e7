//! The chart's alert rules and dashboard, against promtool and a real Prometheus.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use refit_api::NodePhase;
use refit_sandbox::azure::Azure;
use refit_sandbox::karpenter::{Karpenter, Launch, NODE_CLAIM, NODE_CLASS};
use refit_sandbox::{Controllers, Fault, ForeignKind, Prometheus, User, wait_until};
use serde_json::Value;

use crate::assert_has;
use crate::bed::{Bed, until_phase};
use crate::program::{IMAGE, Program};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/refit/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../../charts/refit/files/dashboard.json");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

fn rules() -> Result<Vec<Value>> {
    let file: Value = serde_saphyr::from_str(&std::fs::read_to_string(ALERTS)?)?;
    Ok(file["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["rules"].as_array().unwrap().clone())
        .collect())
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_not_in_a_healthy_upgrade() -> Result<()> {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/refit/alerts.yaml");
    let over_days = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/refit/alerts-over-days.yaml");
    let tested = std::fs::read_to_string(tests)? + &std::fs::read_to_string(over_days)?;
    for rule in rules()? {
        let name = rule["alert"].as_str().unwrap();
        assert_has(&tested, name);
        assert_has(MANUAL, name);
    }
    let Ok(promtool) = Prometheus::promtool().inspect_err(|why| refit_sandbox::skip(why)) else {
        return Ok(());
    };
    for arguments in [["check", "rules", ALERTS], ["test", "rules", tests], ["test", "rules", over_days]] {
        assert_has(
            &Program::start(&promtool, Path::new("/dev/null"), arguments).ends_with(0).await?,
            "SUCCESS",
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_query_of_the_dashboard_finds_data_and_no_label_names_an_object() -> Result<()> {
    if Prometheus::is_missing() {
        return Ok(());
    }
    let bed = Bed::start(Controllers::None, &["node-1", "node-2", "node-3"], 2).await?;
    ForeignKind::install(&bed.plane.client(), &[NODE_CLASS, NODE_CLAIM]).await?;
    let (karpenter, launch) =
        (Karpenter::new(&bed.plane.client(), Azure::start().await?)?, Launch::default());
    karpenter.create_class("default", launch.class_spec()).await?;
    karpenter.launch("claim-1", &launch).await?;
    bed.simulate("node-2", &[Fault::HoldApply]).await?;
    bed.simulate("node-3", &[Fault::BadKubelet]).await?;
    let request = format!("upgrade --to {} --max-unavailable 2 --yes --no-wait", bed.plane.new_version());
    bed.refit(&request).ends_with(0).await?;

    let proxy = bed.plane.proxy(User::Refit).await?;
    let flags = "--controllers upgrade,karpenter --karpenter-audit-interval 1s --log-format json \
                 --metrics-bind-address 127.0.0.1:0 --health-probe-bind-address 0";
    let operator =
        Program::with(&karpenter.variables(&launch), proxy.kubeconfig(), &format!("run {IMAGE} {flags}"));
    let target = operator.address("--metrics-bind-address").await?.parse()?;
    let prometheus = Prometheus::with_rules(&[target], &[Path::new(ALERTS)]).await?;
    until_phase(&bed.plane, "node-3", NodePhase::Restored).await?;
    proxy.cut();
    operator.until_it_serves("/metrics", "refit_watch_failures_total{").await?;
    proxy.heal();

    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query =
                target["expr"].as_str().unwrap().replace("$job", "refit").replace("$__rate_interval", "5m");
            let series = until_found(&prometheus, &query).await?;
            for label in target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1) {
                let label = label.split('}').next().unwrap();
                assert!(series[0]["metric"][label].is_string(), "{query} has no label {label}");
            }
        }
    }
    for phase in ["Succeeded", "Applying", "Restored"] {
        until_found(&prometheus, &format!(r#"refit_node_updates{{lease="refit",phase="{phase}"}} == 1"#))
            .await?;
    }
    until_found(&prometheus, r#"ALERTS{alertname="RefitNodeStalled",phase="Restored"}"#).await?;

    let served = operator.get("/metrics").await?;
    assert!(!served.contains("node-1") && !served.contains("claim-1"), "{served}");
    let names: BTreeSet<_> =
        served.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    for name in &names {
        assert_has(MANUAL, &format!("`{name}"));
    }
    for rule in rules()? {
        let words = rule["expr"].as_str().unwrap().split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for name in words.filter(|word| word.starts_with("refit_")) {
            assert!(names.contains(name.trim_end_matches("_total")), "{name} is not served");
        }
    }
    Ok(())
}

async fn until_found(prometheus: &Prometheus, query: &str) -> Result<Vec<Value>> {
    wait_until(query, async || {
        let series = prometheus.query(query).await?;
        ensure!(!series.is_empty(), "there is no series");
        Ok(series)
    })
    .await
}
