//! Imports between the crate's folders run one way.

use std::fs;
use std::path::Path;

/// Each folder, and those that it may import.
const LAYERS: [(&str, &[&str]); 7] = [
    ("observe", &[]),
    ("history", &["observe"]),
    ("plan", &["observe"]),
    ("delivery", &["observe"]),
    ("admission", &["observe", "plan"]),
    ("node", &["observe", "plan", "delivery"]),
    ("triggers", &["observe", "plan", "delivery", "admission", "node"]),
];

const TRIGGERS: [(&str, &[&str]); 4] = [
    ("machines", &[]),
    ("cluster_upgrade", &[]),
    ("cluster_api", &["machines"]),
    ("eks_anywhere", &["machines"]),
];

fn check(path: &Path, forbidden: &[String], found: &mut Vec<String>) -> std::io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| check(&entry?.path(), forbidden, found));
    }
    let text = fs::read_to_string(path)?;
    let is_imported =
        |import: &&String| text.contains(&format!("{import}::")) || text.contains(&format!("{import};"));
    found.extend(forbidden.iter().filter(is_imported).map(|import| format!("{}: {import}", path.display())));
    Ok(())
}

#[test]
fn no_folder_imports_one_above_or_beside_it() -> std::io::Result<()> {
    let mut found = Vec::new();
    for (root, prefix, layers) in
        [("src", "crate", &LAYERS[..]), ("src/triggers", "crate::triggers", &TRIGGERS)]
    {
        for (folder, allowed) in layers {
            let others =
                layers.iter().map(|(other, _)| other).filter(|it| *it != folder && !allowed.contains(it));
            let forbidden: Vec<_> = others.map(|other| format!("{prefix}::{other}")).collect();
            check(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root).join(folder), &forbidden, &mut found)?;
        }
    }
    assert_eq!(found, [""; 0]);
    Ok(())
}
