//! What `refit doctor` found.

use console::style;
use refit_protocol::printable;
use refit_upgrade::words::count;

use super::{Finding, Level};
use crate::show::{Size, line, wrap};

pub fn print(cluster: &str, controllers: &[String], findings: &[Finding]) {
    let (width, names) =
        (Size::of_output().width, findings.iter().map(|it| it.check.len()).max().unwrap_or(0));
    line(wrap("Cluster:      ", &printable(cluster), width).join("\n"));
    line(wrap("Controllers:  ", &controllers.join(", "), width).join("\n") + "\n");
    for Finding { check, level, message, fix } in findings {
        let level = match level {
            Level::Ok => style("ok  ").green(),
            Level::Warning => style("warn").yellow().bold(),
            Level::Failure => style("FAIL").red().bold(),
        };
        let mut lines = wrap(&format!("{level}  {check:names$}  "), &printable(message), width);
        if let Some(fix) = fix {
            let margin = if width < 80 { 4 } else { names + 8 };
            let fix =
                wrap(&format!("{} ", style("Fix:").bold()), &printable(fix), width.saturating_sub(margin));
            lines.extend(fix.iter().map(|text| format!("{:margin$}{text}", "")));
        }
        line(lines.join("\n"));
    }
    let of = |level| findings.iter().filter(|it| it.level == level).count();
    line(format_args!(
        "\n{}, {}.",
        count(of(Level::Failure), "failure"),
        count(of(Level::Warning), "warning")
    ));
}
