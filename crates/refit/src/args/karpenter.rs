use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Command, FromArgMatches, ValueEnum};
use kube::core::Duration as GoDuration;
use refit_karpenter::{Mode, Options, Recipe};

#[derive(Args)]
#[command(next_help_heading = "Karpenter (also reads the settings in Karpenter's Deployment)")]
#[group(id = "karpenter")]
pub struct Karpenter {
    /// Where Karpenter's Deployment is
    #[arg(id = "karpenter-namespace", long = "karpenter-namespace", value_name = "NAMESPACE")]
    #[arg(env = "REFIT_KARPENTER_NAMESPACE", default_value = "kube-system", value_parser = super::namespace)]
    pub namespace: String,
    /// Whether Karpenter's own class and update controllers run too
    #[arg(long = "karpenter-mode", env = "REFIT_KARPENTER_MODE", default_value = "beside")]
    mode: ModeFlag,
    /// What a claim's hash covers, by Karpenter's release: before v1.6.2, v1.6.2 to v1.6.8, or later
    #[arg(long = "karpenter-hash", env = "REFIT_KARPENTER_HASH", default_value = "current", value_parser = recipe())]
    recipe: Recipe,
    /// How long to wait between listings of VMs, NICs, disks and image versions
    #[arg(
        long = "karpenter-audit-interval",
        env = "REFIT_KARPENTER_AUDIT_INTERVAL",
        value_name = "DURATION"
    )]
    #[arg(default_value = "5m", value_parser = interval)]
    audit_interval: Duration,
    /// Remove an identity that Refit added once it is no longer wanted
    #[arg(long = "karpenter-remove-identities", env = "REFIT_KARPENTER_REMOVE_IDENTITIES")]
    #[arg(value_parser = BoolishValueParser::new())]
    remove_identities: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeFlag {
    /// They do, as in every release: repair instances, and choose the images of classes that opt in
    Beside,
    /// Karpenter was built without them: also write the classes' status, hash and finalizer
    Own,
}

fn recipe() -> impl TypedValueParser<Value = Recipe> {
    let names = PossibleValuesParser::new(Recipe::ALL.map(Recipe::name));
    names.map(|name| Recipe::ALL.into_iter().find(|recipe| recipe.name() == name).unwrap_or_default())
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse::<GoDuration>().ok().filter(|length| !length.is_negative()).map(Duration::from);
    let sensible = |length: &Duration| (Duration::from_secs(1)..=Duration::from_hours(24)).contains(length);
    length.filter(sensible).ok_or("give a duration from 1s to 24h, such as 5m")
}

impl Karpenter {
    /// For the commands that take none of them on their command line.
    pub fn from_variables() -> Result<Self> {
        let matches = Self::augment_args(Command::new("refit")).try_get_matches_from(["refit"]);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            anyhow!("a REFIT_KARPENTER_ variable has an {cause}")
        })
    }

    pub fn options(&self) -> Options {
        let Self { mode, recipe, audit_interval, remove_identities, .. } = *self;
        let mode = match mode {
            ModeFlag::Beside => Mode::Beside,
            ModeFlag::Own => Mode::Own,
        };
        Options { mode, recipe, audit_interval, remove_identities }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_audit_interval_has_bounds() {
        assert_eq!(interval("1m30s"), Ok(Duration::from_secs(90)));
        assert!(["0s", "-5m", "25h", "5"].iter().all(|text| interval(text).is_err()));
    }
}
