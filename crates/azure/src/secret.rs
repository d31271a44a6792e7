use std::fmt;

use refit_protocol::{printable, shortened};

pub(crate) const HIDDEN: &str = "(hidden)";

/// Text that is never printed.
#[derive(Clone, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// A server's text as one short line, less any secret that it echoes.
pub(crate) fn quotable(text: &str, secrets: &[Secret]) -> String {
    // Hiding something as short as "1" would garble the text and protect nothing.
    let secrets = secrets.iter().map(Secret::expose).filter(|secret| secret.len() > 5);
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
    printable(&shortened(text.trim(), 1000))
}
