//! Karpenter's classes and claims in `refit status`.

use console::style;
use refit_karpenter::{ClassReport, Report};
use refit_protocol::printable;
use refit_upgrade::words::count;

use super::table;

pub fn karpenter(report: &Report) -> String {
    let claims = count(report.claims, "NodeClaim");
    let summary = match report.differing_claims.len() {
        0 if report.compared && report.claims > 0 => format!("{claims}, all at their goal"),
        0 => claims,
        differing => format!("{claims}, {differing} with differences"),
    };
    let mut parts = vec![format!("{}: {summary}", style("Karpenter").bold())];
    if !report.classes.is_empty() {
        parts.push(table(
            ["CLASS", "READY", "KUBERNETES", "CLAIMS", "IMAGES"],
            report.classes.iter().flat_map(class_rows),
        ));
    }
    let foreseen: Vec<_> = report.classes.iter().filter_map(image_row).collect();
    if !foreseen.is_empty() {
        parts.push(table(["CLASS", "IMAGE", "NEXT", "WHEN", "NOTE"], foreseen));
    }
    let of_classes = report.classes.iter().map(|class| (&class.name, &class.problems));
    parts.extend(findings(["CLASS", "PROBLEM"], of_classes));
    let of_claims = report.differing_claims.iter().map(|claim| (&claim.name, &claim.differences));
    parts.extend(findings(["NODECLAIM", "DIFFERENCE"], of_claims));
    parts.extend(
        report.warnings.iter().map(|warning| format!("{} {}", style("note:").yellow(), printable(warning))),
    );
    parts.join("\n\n")
}

/// One row for each image.
fn class_rows(class: &ClassReport) -> Vec<[String; 5]> {
    let mut images = class.images.iter().cloned();
    let version = class.kubernetes_version.clone().unwrap_or_else(|| "-".into());
    let first_image = images.next().unwrap_or_else(|| "-".into());
    let mut rows =
        vec![[class.name.clone(), class.ready.clone(), version, class.claims.to_string(), first_image]];
    rows.extend(images.map(|image| [String::new(), String::new(), String::new(), String::new(), image]));
    rows
}

fn image_row(class: &ClassReport) -> Option<[String; 5]> {
    let version = class.images.first()?.rsplit('/').next()?.to_owned();
    let next = class.next_image.clone().unwrap_or_else(|| "-".into());
    let note = class.image_note.clone().unwrap_or_default();
    Some([class.name.clone(), version, next, class.next_image_when.clone()?, note])
}

/// One row for each finding, with its object named on the first.
fn findings<'a>(
    header: [&str; 2],
    objects: impl Iterator<Item = (&'a String, &'a Vec<String>)>,
) -> Option<String> {
    let rows = objects.flat_map(|(name, findings)| {
        let names = std::iter::once(name.clone()).chain(std::iter::repeat(String::new()));
        names.zip(findings.clone()).map(<[String; 2]>::from)
    });
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| table(header, rows))
}

#[cfg(test)]
mod tests {
    use refit_karpenter::ClaimReport;

    use super::*;

    #[test]
    fn the_status_lists_images_and_differences_and_lets_no_tag_drive_the_terminal() {
        let class = ClassReport {
            name: "default".into(),
            ready: "True".into(),
            claims: 2,
            images: vec!["V3gen2/1.0".into(), "V3/1.0".into()],
            next_image: Some("2.0".into()),
            next_image_when: Some("once it has soaked in canary".into()),
            ..ClassReport::default()
        };
        let claim = ClaimReport { name: "a".into(), differences: vec!["VM\x1b[2J".into(), "hash".into()] };
        let report =
            Report { classes: vec![class], claims: 2, differing_claims: vec![claim], ..Report::default() };
        let expected = [
            "Karpenter: 2 NodeClaims, 1 with differences",
            "",
            "CLASS    READY  KUBERNETES  CLAIMS  IMAGES",
            "default  True   -           2       V3gen2/1.0",
            "                                    V3/1.0",
            "",
            "CLASS    IMAGE  NEXT  WHEN                          NOTE",
            "default  1.0    2.0   once it has soaked in canary",
            "",
            "NODECLAIM  DIFFERENCE",
            "a          VM [2J",
            "           hash",
        ];
        assert_eq!(karpenter(&report).replace("\x1b[1m", "").replace("\x1b[0m", ""), expected.join("\n"));
    }
}
