//! Reads kubeconfigs to the result that kubectl gets. kube's types merge them and make the client.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use refit_runtime::client::kubeconfig::tidy;
use refit_upgrade::words;
use serde_json::{Value, json};

use crate::args::Global;

const PATH_FIELDS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// The name of the chosen context, and the way to its cluster.
pub async fn load(global: &Global) -> Result<(String, Config)> {
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut named = Vec::from_iter(global.kubeconfig.clone());
    if named.is_empty() {
        named.extend(std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()));
    }
    let default = std::env::home_dir().unwrap_or_default().join(".kube/config");
    if may_use_own_cluster(&named, global.context.as_deref(), &default)
        && let Ok(config) = Config::incluster()
    {
        return Ok(("this cluster".into(), config));
    }
    let files = if named.is_empty() { vec![default] } else { named };
    choose_context(merge(&files)?, global.context.as_deref()).await
}

/// A pod takes its own cluster only if nothing names another: a kubeconfig that is broken was meant for one.
fn may_use_own_cluster(named: &[PathBuf], context: Option<&str>, default: &Path) -> bool {
    named.is_empty() && context.is_none() && !default.exists()
}

/// Files that do not exist are left out, unless none does.
fn merge(files: &[PathBuf]) -> Result<Kubeconfig> {
    let has_any = files.iter().any(|path| path.exists());
    let mut merged = Kubeconfig::default();
    for path in files {
        let name = path.display();
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && has_any => continue,
            Err(cause) => {
                bail!("cannot read the kubeconfig {name}: {cause}; name one with --kubeconfig or $KUBECONFIG")
            }
            Ok(file) => file,
        };
        let next = parse(file, path.parent().unwrap_or(path));
        // The parser's message quotes the file, and so may quote a token.
        let next = next.with_context(|| {
            format!("the kubeconfig {name} is not valid; `kubectl config view` shows where")
        })?;
        merged = merged.merge(next)?;
    }
    Ok(merged)
}

fn parse(file: File, folder: &Path) -> Option<Kubeconfig> {
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let mut whole: Value = serde_saphyr::from_reader_with_options(file, options).ok()?;
    if whole.is_null() {
        return Some(Kubeconfig::default());
    }
    tidy(&mut whole);
    let fields = whole.as_object_mut()?;
    fields.retain(|name, _| matches!(&**name, "clusters" | "users" | "contexts" | "current-context"));
    for kind in ["cluster", "user", "context"] {
        let entries = fields.get_mut(&format!("{kind}s")).and_then(Value::as_array_mut).into_iter().flatten();
        for entry in entries.filter(|entry| entry.is_object()) {
            entry["name"] = json!(entry["name"].as_str().unwrap_or_default());
            if entry[kind].is_object() {
                complete(kind, &mut entry[kind], folder);
            }
        }
    }
    serde_json::from_value(whole).ok()
}

/// `folder` is the file's, from which its relative paths start.
fn complete(kind: &str, entry: &mut Value, folder: &Path) {
    tidy(entry);
    let resolve =
        |path: &mut Value| *path = json!(folder.join(path.as_str().unwrap_or_default()).to_string_lossy());
    for field in PATH_FIELDS {
        entry.get_mut(field).into_iter().for_each(resolve);
    }
    // A bare name is looked up on PATH.
    let is_path =
        |command: &&mut Value| command.as_str().is_some_and(|it| it.contains(std::path::MAIN_SEPARATOR));
    entry.get_mut("exec").into_iter().for_each(tidy);
    entry.pointer_mut("/exec/command").filter(is_path).into_iter().for_each(resolve);
    if kind == "context" && entry.get("cluster").is_none() {
        entry["cluster"] = json!("");
    }
    let tls = ["certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify"];
    let uses_tls = tls.iter().any(|field| entry.get(field).is_some_and(|it| *it != false));
    if let Some(host) =
        entry.get("server").and_then(Value::as_str).filter(|it| uses_tls && !it.contains("://"))
    {
        entry["server"] = json!(format!("https://{host}"));
    }
}

async fn choose_context(kubeconfig: Kubeconfig, asked: Option<&str>) -> Result<(String, Config)> {
    let known: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let context = match asked.filter(|name| !name.is_empty()).or(kubeconfig.current_context.as_deref()) {
        _ if known.is_empty() => {
            bail!("the kubeconfig has no contexts; name another with --kubeconfig or $KUBECONFIG")
        }
        Some(name) if known.contains(&name) => name.to_owned(),
        Some(name) => bail!("the kubeconfig has no context {name:?}; it has {}", words::some_of(known)),
        None => bail!(
            "the kubeconfig has no current context; pass --context with one of {}",
            words::some_of(known)
        ),
    };
    let options = KubeConfigOptions { context: Some(context.clone()), ..KubeConfigOptions::default() };
    match Config::from_custom_kubeconfig(kubeconfig, &options).await {
        Ok(config) => Ok((context, config)),
        Err(error) => Err(anyhow!(error).context(format!("cannot use the context {context}"))),
    }
}

/// The fix for what rustls refuses, some of which kubectl takes. Its errors reach here only as text.
pub fn tls_advice(cause: &str) -> Option<&'static str> {
    let advice = [
        (
            "UnsupportedCertVersion",
            "a certificate is X.509 version 1, and Refit needs version 3; sign it again with an extension, as in \
             `openssl x509 -req … -extfile <(echo extendedKeyUsage=clientAuth)`, or use a token",
        ),
        (
            "CaUsedAsEndEntity",
            "the API server presents a CA's own certificate; give it one that this CA has signed",
        ),
        (
            "failed to parse private key",
            "the client key must be RSA of at least 2048 bits, ECDSA or Ed25519; make a new key and certificate",
        ),
        (
            "missing a private key",
            "the client key must be PEM without a passphrase; `openssl pkey` converts it",
        ),
        ("KeyMismatch", "the client key does not belong to the client certificate"),
        ("not valid yet", "check this machine's clock"),
        ("certificate expired", "check this machine's clock, and `kubeadm certs check-expiration`"),
        (
            "UnknownIssuer",
            "the kubeconfig's certificate-authority is not this cluster's; fetch the kubeconfig again",
        ),
    ];
    advice.into_iter().find(|(sign, _)| cause.contains(sign)).map(|(_, fix)| fix)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const CLEAN: &str = "current-context: a\nclusters:\n- name: c\n  cluster:\n    server: https://h:1\n    \
                         certificate-authority-data: QUJDREVG\ncontexts:\n- name: a\n  context: {cluster: c, user: u}\n\
                         users:\n- name: u\n  user:\n    token: t\n";

    fn merged(contents: &[&[u8]]) -> Result<Value> {
        let folder = tempfile::tempdir()?;
        let mut files = vec![folder.path().join("missing")];
        for (number, content) in contents.iter().enumerate() {
            files.push(folder.path().join(number.to_string()));
            fs::write(&files[number + 1], content)?;
        }
        let text = json!(merge(&files)?).to_string();
        Ok(serde_json::from_str(&text.replace(folder.path().to_str().unwrap(), "DIR"))?)
    }

    #[test]
    fn a_file_as_people_and_kubectl_save_it_reads_like_a_clean_one() {
        let clean = merged(&[CLEAN.as_bytes()]).unwrap();
        let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for variant in [
            utf16,
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
            CLEAN.replace("QUJDREVG", "|\n      QUJD\n      REVG").into(),
            CLEAN.replace("https://h:1", "h:1").into(),
            CLEAN.replace("token: t", "token: t\n    client-key: ''\n    username: ''\n    exec:").into(),
            CLEAN.replace("user: u}", "user: u, namespace: ''}").into(),
            format!("current-context: other\nkind: ''\n{CLEAN}").into(),
        ] {
            assert_eq!(merged(&[&variant]).unwrap(), clean, "{}", String::from_utf8_lossy(&variant));
        }
        for before in ["", "# none\n", "current-context: ''\nclusters: null\n"] {
            assert_eq!(merged(&[before.as_bytes(), CLEAN.as_bytes()]).unwrap(), clean, "{before}");
        }
        let spare = merged(&[
            b"contexts: [{name: b, context: {namespace: x}}, {name: d, context: }]",
            CLEAN.as_bytes(),
        ]);
        assert_eq!(spare.unwrap()["contexts"][2], clean["contexts"][0]);
    }

    #[test]
    fn relative_paths_start_at_their_file_and_no_error_quotes_one() {
        let users = b"users: [{name: a, user: {tokenFile: t, exec: {command: ./x}}}, {name: b, user: {client-key: /k, exec: {command: x}}}]";
        let users = &merged(&[users]).unwrap()["users"];
        let found = [
            &users[0]["user"]["tokenFile"],
            &users[0]["user"]["exec"]["command"],
            &users[1]["user"]["client-key"],
            &users[1]["user"]["exec"]["command"],
        ];
        assert_eq!(found, ["DIR/t", "DIR/./x", "/k", "x"]);
        for garbled in ["users: [hunter2", "hunter2", "users: [hunter2]", "users: [{user: hunter2}]"] {
            let error = format!("{:#}", merged(&[garbled.as_bytes()]).unwrap_err());
            assert!(error.contains("is not valid") && !error.contains("hunter2"), "{error}");
        }
        assert!(merged(&[]).unwrap_err().to_string().contains("cannot read the kubeconfig"));
    }

    #[test]
    fn a_pod_takes_its_own_cluster_only_if_nothing_names_another() {
        let folder = tempfile::tempdir().unwrap();
        let (present, absent) = (folder.path(), &folder.path().join("absent"));
        assert!(may_use_own_cluster(&[], None, absent));
        assert!(!may_use_own_cluster(&[], None, present));
        assert!(!may_use_own_cluster(&[], Some("prod"), absent));
        assert!(!may_use_own_cluster(std::slice::from_ref(absent), None, absent));
    }
}
