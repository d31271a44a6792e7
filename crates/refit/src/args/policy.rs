//! The flags that protect workloads during a rollout.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Args;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Duration as GoDuration;
use refit_api::{Gate, GroupBudget, Hook, Pacing, Procedure, Promotion, Window};
use refit_upgrade::Prometheus;
use refit_upgrade::history::Notifier;

use super::goal::{duration, one_of, set, set_list};
use super::{is_object_name, selector};

const PACING: &str = "Pacing";
const NOTIFICATIONS: &str = "Notifications";
const GATES: &str = "Gates and hooks";

#[derive(Args)]
pub struct Policy {
    /// Upgrade this many workers first, and let them soak before any other starts
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = PACING)]
    canary: Option<u32>,
    /// How long canaries must pass their gates in service; implies --canary 1 [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = PACING)]
    soak: Option<GoDuration>,
    /// Whether to go on after the soak, or to stop until `refit resume`; implies --canary 1 [default: auto]
    #[arg(long, value_name = "HOW", value_parser = one_of::<Promotion>(&["auto", "manual"]), help_heading = PACING)]
    promotion: Option<Promotion>,
    /// How many workers may fail and be restored before the rollout halts [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000), help_heading = PACING)]
    failure_budget: Option<u32>,
    /// Start nodes only then, such as "Mon-Fri 22:00-04:00 Europe/Berlin"; can be repeated
    #[arg(long, value_name = "WINDOW", help_heading = PACING)]
    window: Vec<Window>,
    /// Take workers down in only one zone at a time
    #[arg(long, help_heading = PACING)]
    one_zone_at_a_time: bool,
    /// A budget for each value of a node label, such as example.com/rack=1; can be repeated
    #[arg(long, value_name = "LABEL=N", value_parser = group_budget, help_heading = PACING)]
    group_budget: Vec<GroupBudget>,
    /// Wait for pods with these labels, as for those annotated karpenter.sh/do-not-disrupt
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse, help_heading = PACING)]
    long_jobs: Option<LabelSelector>,
    /// How long each worker waits for them, cordoned [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = PACING)]
    long_jobs_timeout: Option<GoDuration>,

    /// PromQL that must return samples, none of them 0, in which $node is the node; can be repeated
    #[arg(long, value_name = "QUERY", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = GATES)]
    gate_query: Vec<String>,
    /// How long a gate may go without passing before its worker is restored [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = GATES)]
    gate_timeout: Option<GoDuration>,
    /// Built-in gates to leave out
    #[arg(long, value_name = "GATES", value_delimiter = ',', help_heading = GATES)]
    #[arg(value_parser = one_of::<Gate>(&["daemonSets", "resources", "workloads"]))]
    skip_gates: Vec<Gate>,
    /// A CronJob in Refit's namespace, whose Job runs before each drain
    #[arg(long, value_name = "CRONJOB", value_parser = hook, help_heading = GATES)]
    before_drain: Option<Hook>,
    /// Likewise, before each uncordon
    #[arg(long, value_name = "CRONJOB", value_parser = hook, help_heading = GATES)]
    before_uncordon: Option<Hook>,
    /// Run the hooks' pods on the node that is being upgraded
    #[arg(long, help_heading = GATES)]
    hooks_on_node: bool,
    /// How long a hook may take [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = GATES)]
    hook_timeout: Option<GoDuration>,
}

impl Policy {
    /// Sets what the flags that were given say, and leaves the rest.
    pub fn apply_flags(&self, pacing: &mut Pacing, procedure: &mut Procedure) {
        if self.canary.is_some() || self.soak.is_some() || self.promotion.is_some() {
            let canary = pacing.canary.get_or_insert_default();
            set(&mut canary.nodes, self.canary.as_ref());
            set(&mut canary.soak, self.soak.as_ref());
            set(&mut canary.promotion, self.promotion.as_ref());
        }
        set(&mut pacing.failure_budget, self.failure_budget.as_ref());
        set_list(&mut pacing.maintenance_windows, &self.window);
        pacing.one_zone_at_a_time |= self.one_zone_at_a_time;
        set_list(&mut pacing.group_budgets, &self.group_budget);
        pacing.long_jobs.selector = self.long_jobs.clone().or(pacing.long_jobs.selector.take());
        set(&mut pacing.long_jobs.timeout, self.long_jobs_timeout.as_ref());

        let Procedure { gates, hooks, .. } = procedure;
        set_list(&mut gates.queries, &self.gate_query);
        set(&mut gates.timeout, self.gate_timeout.as_ref());
        set_list(&mut gates.skip, &self.skip_gates);
        hooks.before_drain = self.before_drain.clone().or(hooks.before_drain.take());
        hooks.before_uncordon = self.before_uncordon.clone().or(hooks.before_uncordon.take());
        for hook in hooks.before_drain.iter_mut().chain(&mut hooks.before_uncordon) {
            hook.on_node |= self.hooks_on_node;
            set(&mut hook.timeout, self.hook_timeout.as_ref());
        }
    }
}

/// Only a flag names a server, so that no object can point Refit at one.
#[derive(Args, Clone)]
pub struct Queries {
    /// The Prometheus that answers the gates' queries
    #[arg(long, env = "REFIT_PROMETHEUS_URL", hide_env_values = true, value_name = "URL", help_heading = GATES)]
    prometheus_url: Option<String>,
    /// A file that holds a bearer token for it
    #[arg(long, value_name = "FILE", requires = "prometheus_url", help_heading = GATES)]
    prometheus_token_file: Option<PathBuf>,
    /// An incoming webhook, such as Slack's or Mattermost's, that is told of each run's start, canary, halt and end
    #[arg(long, env = "REFIT_NOTIFY_URL", hide_env_values = true, value_name = "URL", help_heading = NOTIFICATIONS)]
    notify_url: Option<String>,
    /// What those messages call this cluster [default: its context and server]
    #[arg(long, env = "REFIT_NOTIFY_NAME", value_name = "NAME", help_heading = NOTIFICATIONS)]
    notify_name: Option<String>,
}

impl Queries {
    pub fn notifier(&self, cluster: &str, warn: fn(&str)) -> Result<Option<Arc<Notifier>>> {
        let name = self.notify_name.as_deref().unwrap_or(cluster);
        let notifier = self.notify_url.as_ref().map(|url| Notifier::start(url, name, warn)).transpose();
        Ok(notifier.map_err(|cause| anyhow!("cannot use --notify-url: {cause}"))?.map(Arc::new))
    }

    pub fn prometheus(&self) -> Result<Option<Arc<Prometheus>>> {
        let server =
            self.prometheus_url.as_ref().map(|url| Prometheus::new(url, self.prometheus_token_file.clone()));
        Ok(server.transpose().map_err(|cause| anyhow!("cannot use --prometheus-url: {cause}"))?.map(Arc::new))
    }
}

fn group_budget(text: &str) -> Result<GroupBudget, String> {
    let form = "give a label's key and a budget, such as example.com/rack=1";
    let (label, budget) =
        text.split_once('=').filter(|(label, _)| selector::is_key(label.trim())).ok_or(form)?;
    let max_unavailable = budget.parse().map_err(|error| format!("{error}"))?;
    Ok(GroupBudget { label: label.trim().to_owned(), max_unavailable })
}

fn hook(text: &str) -> Result<Hook, &'static str> {
    let name = text.trim().trim_start_matches("cronjob/");
    is_object_name(name).then(|| Hook::new(name.to_owned())).ok_or("give the name of a CronJob")
}
