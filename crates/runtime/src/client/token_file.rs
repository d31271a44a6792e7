//! A bearer token in a file. kube's own reader keeps the file's last newline, which no header may hold.

use std::io;
use std::path::{Path, PathBuf};

use http::HeaderValue;
use kube::client::AuthError;
use parking_lot::Mutex;

pub struct TokenFile {
    path: PathBuf,
    last: Mutex<HeaderValue>,
}

impl TokenFile {
    pub fn open(path: PathBuf) -> Result<Self, AuthError> {
        Ok(Self { last: Mutex::new(read(&path)?), path })
    }

    /// Such tokens rotate, and their file may be away or empty for that moment.
    pub fn header(&self) -> HeaderValue {
        let mut last = self.last.lock();
        if let Ok(header) = read(&self.path) {
            *last = header;
        }
        last.clone()
    }
}

fn read(path: &Path) -> Result<HeaderValue, AuthError> {
    let unreadable = |cause| AuthError::ReadTokenFile(cause, path.into());
    let text = std::fs::read_to_string(path).map_err(unreadable)?;
    if text.trim().is_empty() {
        return Err(unreadable(io::Error::other("the file is empty")));
    }
    let mut header =
        HeaderValue::try_from(format!("Bearer {}", text.trim())).map_err(AuthError::InvalidBearerToken)?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_follows_its_file() {
        let path = std::env::temp_dir().join(format!("refit-token-{}", std::process::id()));
        std::fs::write(&path, "one\r\n").unwrap();
        let token = TokenFile::open(path.clone()).unwrap();
        for (content, header) in [("one\n", "Bearer one"), (" two\n", "Bearer two"), ("", "Bearer two")] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(token.header(), header);
        }
        std::fs::remove_file(path).unwrap();
    }
}
