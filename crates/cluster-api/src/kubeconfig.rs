//! Kubeconfigs from Secrets, which anyone who may write to a namespace can fill.
//!
//! Loading one as it stands could run a program or send a file of the operator's to any server. So
//! a new one is built from the few fields that are safe, and any other field is refused by name.

use std::fmt;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use refit_protocol::{printable, shortened};
use refit_runtime::client::kubeconfig::tidy;
use refit_runtime::client::{Peer, connect_counted};
use refit_runtime::{Metrics, describe};
use serde_json::{Map, Value, json};

const CLUSTER_FIELDS: [&str; 3] = ["server", "certificate-authority-data", "tls-server-name"];
const USER_FIELDS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];
const IGNORED_FIELDS: [&str; 2] = ["extensions", "disable-compression"];

/// A server and the way to log in to it.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    cluster: Map<String, Value>,
    user: Map<String, Value>,
}

impl Credentials {
    /// No error quotes the text, which holds secrets.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let file: Value = serde_saphyr::from_slice_with_options(text, crate::yaml_limits())
            .map_err(|_| "it is not valid YAML")?;
        let context = match (file["current-context"].as_str(), file["contexts"].as_array().map(Vec::as_slice))
        {
            (None | Some(""), Some([only])) => &only["context"],
            _ => entry(&file, "context", &file["current-context"])?,
        };
        let cluster = allowed(entry(&file, "cluster", &context["cluster"])?, &CLUSTER_FIELDS)?;
        let user = allowed(entry(&file, "user", &context["user"])?, &USER_FIELDS)?;

        let server =
            cluster.get("server").and_then(Value::as_str).and_then(|url| url.parse::<http::Uri>().ok());
        let plain_https = |url: http::Uri| {
            url.scheme_str() == Some("https")
                && url.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        if !server.is_some_and(plain_https) {
            return Err("its server must be an https:// URL with no user or password".into());
        }
        if !cluster.contains_key("certificate-authority-data") {
            return Err("it has no certificate-authority-data".into());
        }
        if !(user.contains_key("token") || USER_FIELDS[1..].iter().all(|field| user.contains_key(*field))) {
            return Err("it has neither a token nor client-certificate-data with client-key-data".into());
        }
        Ok(Self { cluster, user })
    }

    pub async fn client(&self, metrics: &Metrics) -> Result<Client, String> {
        let unusable = "its certificates, key or token cannot be used";
        let file: Kubeconfig = serde_json::from_value(json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": self.cluster}],
            "users": [{"name": "it", "user": self.user}],
        }))
        .map_err(|_| unusable)?;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
        connect_counted(config.map_err(|_| unusable)?, metrics, Peer::Workload).map_err(|error| match error {
            kube::Error::Auth(_) | kube::Error::Service(_) => describe(&error),
            _ => unusable.into(),
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

fn entry<'a>(file: &'a Value, kind: &str, name: &Value) -> Result<&'a Value, String> {
    let mut entries = file[format!("{kind}s")].as_array().into_iter().flatten();
    let found = entries.find(|entry| name.is_string() && entry["name"] == *name);
    found.map(|entry| &entry[kind]).ok_or_else(|| format!("it has no current {kind}"))
}

fn allowed(entry: &Value, fields: &[&str]) -> Result<Map<String, Value>, String> {
    let (mut kept, mut entry) = (Map::new(), entry.clone());
    tidy(&mut entry);
    for (field, value) in entry.as_object().into_iter().flatten() {
        if *value == false || IGNORED_FIELDS.contains(&&**field) {
            continue;
        }
        if !fields.contains(&&**field) {
            return Err(refusal(field));
        }
        kept.insert(field.clone(), value.clone());
    }
    Ok(kept)
}

fn refusal(field: &str) -> String {
    let would = match field {
        "exec" | "auth-provider" => "would run a program",
        "tokenFile" | "certificate-authority" | "client-certificate" | "client-key" => {
            "would read a local file"
        }
        "insecure-skip-tls-verify" => "would trust any server",
        "proxy-url" => "would use a proxy",
        "as" | "as-uid" | "as-groups" | "as-user-extra" => "would impersonate someone",
        _ => "is not one that Refit accepts",
    };
    let field = shortened(&printable(field), 40);
    format!("its field `{field}` {would}; give the CA and a token or key pair inline")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use refit_model::odd;

    use super::*;

    fn parse(cluster: &str, user: &str) -> Result<Credentials, String> {
        let text = format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\n\
             users: [{{name: other, user: {{exec: {{command: x}}}}}}, {{name: u, user: {{{user}}}}}]"
        );
        Credentials::parse(text.as_bytes())
    }

    const SERVER: &str = "server: 'https://127.0.0.1:1', certificate-authority-data: Zm9v";

    #[test]
    fn inline_credentials_are_accepted_and_never_shown() {
        let credentials =
            parse(&format!("{SERVER}, insecure-skip-tls-verify: false"), "token: hunter2").unwrap();
        assert_eq!(format!("{credentials:?}"), "Credentials { .. }");
        assert!(parse(SERVER, "client-certificate-data: YQ==, client-key-data: Yg==").is_ok());
    }

    #[test]
    fn whatever_reaches_beyond_the_secret_is_refused_with_the_reason() {
        for (cluster, user, reason) in [
            ("", "exec: {command: hunter2}", "`exec` would run a program"),
            ("", "auth-provider: {name: gcp}", "`auth-provider` would run a program"),
            ("", "tokenFile: /hunter2", "`tokenFile` would read a local file"),
            ("", "client-key: /hunter2", "`client-key` would read a local file"),
            ("", "token: t, as: admin", "would impersonate"),
            ("", "password: hunter2", "`password` is not one"),
            ("", "client-key-data: hunter2", "neither a token nor"),
            (", certificate-authority: /hunter2", "token: t", "would read a local file"),
            (", proxy-url: 'http://hunter2'", "token: t", "would use a proxy"),
            (", insecure-skip-tls-verify: true", "token: t", "would trust any server"),
        ] {
            let error = parse(&format!("{SERVER}{cluster}"), user).unwrap_err();
            assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_server_must_be_verifiable() {
        for server in ["http://a", "https://me:hunter2@a", "nonsense"] {
            let error = parse(&format!("server: '{server}', certificate-authority-data: Zm9v"), "token: t");
            assert_eq!(error.unwrap_err(), "its server must be an https:// URL with no user or password");
        }
        assert_eq!(
            parse("server: 'https://a'", "token: t").unwrap_err(),
            "it has no certificate-authority-data"
        );
    }

    #[test]
    fn other_text_is_no_kubeconfig() {
        assert_eq!(Credentials::parse(b"token: [hunter2").unwrap_err(), "it is not valid YAML");
        for text in ["[1]", "7", "contexts: 3", "{}"] {
            assert_eq!(Credentials::parse(text.as_bytes()).unwrap_err(), "it has no current context");
        }
    }

    #[tokio::test]
    async fn a_token_with_a_line_break_is_refused_with_the_reason() {
        let error = parse(SERVER, r#"token: "hunter2\n""#).unwrap().client(&Metrics::default()).await.err();
        assert_eq!(error.unwrap(), "its token holds a line break or another control character");
    }

    #[test]
    fn yaml_that_multiplies_or_nests_without_end_is_refused() {
        let levels =
            (1..30).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
        let laughs = format!("a0: &a0 x\n{}", levels.collect::<String>());
        for text in [laughs, "[".repeat(1 << 20), format!("{}x", "- ".repeat(100_000))] {
            assert_eq!(Credentials::parse(text.as_bytes()).unwrap_err(), "it is not valid YAML");
        }
    }

    proptest! {
        #![proptest_config(odd::config(256))]

        #[test]
        fn no_kubeconfig_causes_a_panic_or_is_quoted(
            server in r"(https://|.{0,2})127\.0\.0\.1(:1|.{0,3})",
            field in "token|token|client-key-data|exec|[a-z]{1,3}",
            value in r#"hunter2|"hunter2\\[nt0eu]"|\[hunter2\]|[*&!]hunter2|(?s)hunter2.{0,4}|7"#,
        ) {
            let cluster = format!("server: '{server}', certificate-authority-data: Zm9v");
            let connecting = async { parse(&cluster, &format!("{field}: {value}"))?.client(&Metrics::default()).await };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            if let Err(error) = runtime.block_on(connecting) {
                prop_assert!(!error.contains("hunter2") && !error.contains(char::is_control), "{error}");
            } else {
                prop_assert!(server.starts_with("https://") && field == "token");
            }
        }
    }
}
