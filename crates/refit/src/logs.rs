//! Log lines, and `$REFIT_LOG`.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{Directive, LevelFilter};

use crate::args::LogFormat;
use crate::{output, show};

/// kube's own lines quote a credential plugin's output, and whole answers that may hold Secrets.
const SILENCE_KUBE: &str = "kube_client=off,kube_runtime=off";

pub fn start(format: LogFormat, default_level: &str) {
    let setting = std::env::var_os("REFIT_LOG").unwrap_or_default();
    let (filter, complaints) = filter(default_level, &setting.to_string_lossy());
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| output::Log).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    for complaint in complaints {
        match format {
            LogFormat::Text => show::warning(&complaint),
            LogFormat::Json => tracing::warn!("{complaint}"),
        }
    }
}

/// The setting adds to the defaults, so a mistake in it silences nothing.
fn filter(default_level: &str, setting: &str) -> (EnvFilter, Vec<String>) {
    let (mut terms, mut complaints) = (vec![default_level, SILENCE_KUBE], Vec::new());
    for term in setting.split(',').map(str::trim).filter(|term| !term.is_empty()) {
        let parses = term.parse::<Directive>().is_ok();
        terms.extend(parses.then_some(term));
        // Any bare word parses, as the name of a module.
        let has_level = term.contains('=') || term.parse::<LevelFilter>().is_ok();
        if !(parses && has_level) {
            complaints.push(format!(
                "{term:?} in $REFIT_LOG sets no level; give off, error, warn, info, debug, trace or MODULE=LEVEL"
            ));
        }
    }
    (EnvFilter::new(terms.join(",")), complaints)
}

#[cfg(test)]
mod tests {
    use tracing::{Level, enabled};

    use super::*;

    #[test]
    fn kube_speaks_only_when_named_and_a_mistake_silences_nothing() {
        // Whether Refit's info, Refit's debug and kube's errors are logged; and how many complaints there are.
        for (setting, expected, mistakes) in [
            ("", [true, false, false], 0),
            ("debug", [true, true, false], 0),
            ("WARN", [false, false, false], 0),
            ("refit_upgrade=debug, info", [true, true, false], 0),
            ("kube_client=warn", [true, false, true], 0),
            ("warning", [true, false, false], 1),
            ("debug,refit_upgrade=loud", [true, true, false], 1),
        ] {
            let (filter, complaints) = filter("info", setting);
            let logs = tracing_subscriber::fmt().with_env_filter(filter).finish();
            let logged = tracing::subscriber::with_default(logs, || {
                [
                    enabled!(target: "refit_upgrade", Level::INFO),
                    enabled!(target: "refit_upgrade", Level::DEBUG),
                    enabled!(target: "kube_client::client", Level::ERROR)
                        || enabled!(target: "kube_runtime::watcher", Level::ERROR),
                ]
            });
            assert_eq!((logged, complaints.len()), (expected, mistakes), "{setting:?}");
        }
    }
}
