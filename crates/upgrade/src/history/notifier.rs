//! Posts to an incoming webhook from a queue of its own, so that no work waits on a chat.

use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::observe::prometheus::cause_of;

const QUEUE_LENGTH: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(20)];
/// How long a process that is about to end waits for its last posts.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The URL is the webhook's only credential, so nothing here shows it.
pub struct Notifier {
    queue: mpsc::Sender<Message>,
    cluster: String,
    warn: fn(&str),
}

enum Message {
    Post(String),
    Flush(oneshot::Sender<()>),
}

impl Notifier {
    /// `cluster` is what messages call Refit's own, and `warn` gets each failure.
    pub fn start(url: &str, cluster: &str, warn: fn(&str)) -> Result<Self, String> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("give an incoming webhook's URL, such as https://chat.example.com/hooks/KEY")?;
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = http.timeout(REQUEST_TIMEOUT).build().map_err(cause_of)?;
        let (queue, mut messages) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                match message {
                    Message::Post(text) => deliver(&http, &url, &text, warn).await,
                    Message::Flush(done) => drop(done),
                }
            }
        });
        Ok(Self { queue, cluster: cluster.into(), warn })
    }

    pub(super) fn cluster(&self) -> &str {
        &self.cluster
    }

    pub(super) fn post(&self, text: String) {
        if self.queue.try_send(Message::Post(text)).is_err() {
            (self.warn)("a message for --notify-url was dropped, since too many wait for it");
        }
    }

    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.queue.try_send(Message::Flush(done));
        if tokio::time::timeout(FLUSH_TIMEOUT, flushed).await.is_err() {
            (self.warn)("--notify-url has not taken the last messages; `refit history` has what they said");
        }
    }
}

async fn deliver(http: &reqwest::Client, url: &Url, text: &str, warn: fn(&str)) {
    let mut pauses = PAUSES.into_iter();
    loop {
        let (cause, may_pass) = match http.post(url.clone()).json(&json!({"text": text})).send().await {
            Ok(answer) if answer.status().is_success() => return,
            Ok(answer) => {
                let status = answer.status();
                (
                    format!("it answered {status}"),
                    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                )
            }
            Err(error) => (cause_of(error), true),
        };
        let Some(pause) = pauses.next().filter(|_| may_pass) else {
            return warn(&format!("cannot post to --notify-url: {cause}"));
        };
        tokio::time::sleep(pause).await;
    }
}
