//! Copies objects inside etcd, which fills a cluster far sooner than its API server could.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::{Client, Config};
use serde_json::{Value, json};

use super::ControlPlane;

/// etcd's limit for one transaction.
const WRITES_AT_ONCE: usize = 128;

pub struct Storage(Client);

impl Storage {
    pub fn of(plane: &ControlPlane) -> Result<Self> {
        let [_, etcd, _] = &plane.ports;
        Ok(Self(Client::try_from(Config::new(format!("http://127.0.0.1:{}", etcd.number).parse()?))?))
    }

    /// Copies an object of a collection such as `pods/default`. Each copy has texts of its own in place of
    /// the `original` ones, the first of which is the name. They must be as long, to keep the encoding valid.
    pub async fn copy<const N: usize>(
        &self,
        collection: &str,
        original: &[String; N],
        copies: &[[String; N]],
    ) -> Result<()> {
        let key = |name: &str| STANDARD.encode(format!("/registry/{collection}/{name}"));
        let found = self.call("range", &json!({"key": key(&original[0])})).await?;
        let value = found["kvs"][0]["value"].as_str();
        let mut value =
            STANDARD.decode(value.with_context(|| format!("{collection} has no {}", original[0]))?)?;
        let places = original.each_ref().map(|text| {
            let windows = value.windows(text.len()).enumerate();
            windows.filter(|(_, bytes)| *bytes == text.as_bytes()).map(|(at, _)| at).collect::<Vec<_>>()
        });
        for batch in copies.chunks(WRITES_AT_ONCE) {
            let mut puts = Vec::new();
            for copy in batch {
                for ((old, new), places) in original.iter().zip(copy).zip(&places) {
                    ensure!(old.len() == new.len(), "{new} is not as long as {old}");
                    for &at in places {
                        value[at..at + new.len()].copy_from_slice(new.as_bytes());
                    }
                }
                puts.push(json!({"requestPut": {"key": key(&copy[0]), "value": STANDARD.encode(&value)}}));
            }
            self.call("txn", &json!({"success": puts})).await?;
        }
        Ok(())
    }

    async fn call(&self, method: &str, body: &Value) -> Result<Value> {
        let request = http::Request::post(format!("/v3/kv/{method}")).body(serde_json::to_vec(body)?)?;
        self.0.request(request).await.with_context(|| format!("etcd refused a {method}"))
    }
}
