//! Traffic with the real Azure, in go-vcr's format.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Cassette {
    interactions: Vec<Interaction>,
}

#[derive(Deserialize)]
pub struct Interaction {
    pub request: Message,
    pub response: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub method: String,
    pub url: String,
    pub code: u16,
    pub headers: BTreeMap<String, Vec<String>>,
    pub body: String,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, values) = self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        values.first().map(String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The URL without its origin.
    pub fn target(&self) -> &str {
        self.url.strip_prefix("https://management.azure.com").unwrap()
    }

    pub fn path(&self) -> &str {
        self.target().split('?').next().unwrap()
    }

    pub fn is_poll(&self) -> bool {
        self.path().to_lowercase().contains("/operation")
    }
}

pub fn load(name: &str) -> Option<Vec<Interaction>> {
    let text = super::upstream_file(&format!("recordings/{name}.yaml"))?;
    Some(serde_saphyr::from_str::<Cassette>(&text).unwrap().interactions)
}
