use clap::Args;
use kube::core::Selector;
use refit_runtime::Shard;

#[derive(Args)]
#[command(next_help_heading = "Sharing a management cluster")]
#[group(id = "shard")]
#[expect(clippy::struct_field_names, reason = "the fields name the flags")]
pub struct ShardFlags {
    /// Act only on the Clusters in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = super::namespace)]
    watch_namespace: Option<String>,
    /// Run only the pools whose label cluster.x-k8s.io/watch-filter has this value. Without pools, the same for
    /// Clusters and AKSNodeClasses
    #[arg(long, value_name = "VALUE", value_parser = label_value)]
    watch_filter: Option<String>,
    /// Act only on the Clusters and AKSNodeClasses with these labels, such as tier=edge
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    watch_selector: Option<Selector>,
}

impl ShardFlags {
    pub fn shard(&self) -> Shard {
        Shard {
            namespace: self.watch_namespace.clone(),
            watch_filter: self.watch_filter.clone(),
            selector: self.watch_selector.clone().unwrap_or_default(),
        }
    }
}

/// Sorted, so that the order in which it is written does not change the Lease's name.
pub fn selector(text: &str) -> Result<Selector, String> {
    let mut selector = super::selector::parse(text)?;
    if let Some(terms) = &mut selector.match_expressions {
        terms.sort_by(|a, b| (&a.key, &a.operator, &a.values).cmp(&(&b.key, &b.operator, &b.values)));
    }
    Selector::try_from(selector).map_err(|error| error.to_string())
}

fn label_value(text: &str) -> Result<String, &'static str> {
    let valid = (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    valid
        .then(|| text.to_owned())
        .ok_or("a label's value has up to 63 letters, digits, dots, dashes and underscores")
}
