//! Snapshots etcd, local or external, through its JSON gateway.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::host::etcd;
use crate::host::files::{self, Pending};
use crate::log;

const SNAPSHOTS_KEPT: usize = 3;

/// Writes the file that `etcdctl snapshot save` would, and removes old ones. Returns the first for this
/// target, since a retry's is of a cluster that may be partly upgraded.
pub fn snapshot(folder: &Path, target: &str) -> Result<PathBuf> {
    files::create_private_folder(folder)?;
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let suffix = format!("-before-{target}.db");
    let path = folder.join(format!("{seconds}{suffix}"));
    let mut saved = Err(anyhow!("the API server names no etcd"));
    for url in etcd::urls()? {
        saved = saved.or_else(|_| save(&url, &path));
    }
    saved?;

    let names = fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for name in surplus(names.collect(), &suffix) {
        files::remove(&folder.join(name))?;
    }
    let is_for_target = |path: &PathBuf| path.to_string_lossy().ends_with(&suffix);
    Ok(files::within(folder)?.into_iter().find(is_for_target).unwrap_or(path))
}

fn save(url: &str, path: &Path) -> Result<()> {
    log(format_args!("taking a snapshot of etcd at {url}"));
    let response = etcd::client(Duration::from_mins(15))?
        .post(format!("{url}/v3/maintenance/snapshot"))
        .config()
        // An external member that is down must not use up the step's time.
        .timeout_connect(Some(Duration::from_secs(10)))
        .build()
        .send("{}")
        .with_context(|| format!("etcd at {url} did not send one"))?;
    let mut file = Pending::create(path)?;
    decode(BufReader::new(response.into_body().into_reader()), &mut file)?;
    file.commit(0o600)
}

/// The stream is the database in pieces, then its SHA-256 as a last piece. The file holds both.
fn decode(stream: impl Read, file: &mut impl Write) -> Result<()> {
    let (mut hasher, mut last) = (Sha256::new(), Vec::new());
    for message in serde_json::Deserializer::from_reader(stream).into_iter::<Value>() {
        let message = message.context("etcd's stream broke off")?;
        let Some(blob) = message["result"]["blob"].as_str() else {
            bail!("etcd answered: {}", message["error"]["message"].as_str().unwrap_or("no data"));
        };
        hasher.update(&last);
        last = BASE64.decode(blob).context("etcd's stream is damaged")?;
        file.write_all(&last).context("cannot write it")?;
    }
    ensure!(hasher.finalize()[..] == last, "it does not match etcd's own checksum");
    Ok(())
}

/// Whole or not.
pub fn is_snapshot(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_digit()) && name.contains("-before-v")
}

/// The files to remove. The first snapshot for the current target always stays, since those
/// that retries take are of a cluster that may be partly upgraded.
fn surplus(mut names: Vec<String>, current_suffix: &str) -> Vec<String> {
    names.retain(|name| is_snapshot(name));
    names.sort();
    let (mut unfinished, mut whole): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| files::is_unfinished(Path::new(name)));
    if let Some(first) = whole.iter().position(|name| name.ends_with(current_suffix)) {
        whole.remove(first);
    }
    whole.truncate(whole.len().saturating_sub(SNAPSHOTS_KEPT - 1));
    whole.append(&mut unfinished);
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(pieces: &[&[u8]], tail: &str) -> Result<Vec<u8>> {
        let lines: Vec<_> = pieces
            .iter()
            .map(|piece| format!(r#"{{"result":{{"blob":"{}"}}}}"#, BASE64.encode(piece)))
            .collect();
        let mut file = Vec::new();
        decode((lines.join("\n") + tail).as_bytes(), &mut file).map(|()| file)
    }

    #[test]
    fn a_snapshot_ends_with_its_checksum() {
        let checksum = Sha256::digest("database");
        assert_eq!(
            decoded(&[b"data", b"base", &checksum], "\n").unwrap(),
            [b"database", &checksum[..]].concat()
        );
    }

    #[test]
    fn a_partial_snapshot_is_none() {
        assert!(decoded(&[], "").is_err());
        assert!(decoded(&[b"data", b"base"], "").is_err());
        assert!(decoded(&[b"data"], r#"{"result":{"blo"#).is_err());
        let error = decoded(&[b"data"], r#"{"error":{"message":"no leader"}}"#).unwrap_err();
        assert_eq!(error.to_string(), "etcd answered: no leader");
    }

    #[test]
    fn retries_never_push_out_the_snapshot_from_before_the_upgrade() {
        let names = [
            "1-before-v1.33.0.db",
            "2-before-v1.34.3.db",
            "3-before-v1.34.3.db",
            "4-before-v1.34.3.db",
            "5-before-v1.34.3.db.refit-new",
            "6-before-v1.34.3.db",
            "my-own.db",
        ];
        assert_eq!(
            surplus(names.map(String::from).into(), "-before-v1.34.3.db"),
            [names[0], names[2], names[4]]
        );
    }

    #[test]
    fn no_stream_causes_a_panic_or_passes_with_other_content() {
        let (data, checksum) = (BASE64.encode("database"), BASE64.encode(Sha256::digest("database")));
        let stream = [data, checksum].map(|blob| format!(r#"{{"result":{{"blob":"{blob}"}}}}"#)).join("\n");
        crate::fuzz::survives(&[&stream], |text| {
            assert!(decoded(&[], text).ok().is_none_or(|file| file.starts_with(b"database")));
        });
    }
}
