//! Kubernetes events, sent from a queue of their own so that no work waits on one or fails over one.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{EventType, Recorder};
use tokio::sync::{mpsc, oneshot};

use crate::{Leadership, describe};

/// Beyond this many waiting, events are dropped.
const QUEUE_LENGTH: usize = 1024;
const PACE: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const REMEMBERED_TEXTS: usize = 64;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Event {
    regarding: ObjectReference,
    kind: EventType,
    reason: String,
    note: String,
}

impl Event {
    pub fn normal(regarding: ObjectReference, reason: impl Into<String>, note: impl Into<String>) -> Self {
        let mut note = note.into();
        note.truncate(note.floor_char_boundary(NOTE_BYTES));
        Self { regarding, kind: EventType::Normal, reason: reason.into(), note }
    }

    pub fn warning(regarding: ObjectReference, reason: impl Into<String>, note: impl Into<String>) -> Self {
        Self { kind: EventType::Warning, ..Self::normal(regarding, reason, note) }
    }
}

enum Message {
    Publish(Box<Event>),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Events(mpsc::Sender<Message>);

impl Events {
    pub fn start(client: Client, leadership: Leadership) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(deliver(receiver, client, leadership));
        Self(sender)
    }

    pub fn publish(&self, event: Event) {
        let _ = self.0.try_send(Message::Publish(Box::new(event)));
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.try_send(Message::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
        }
    }
}

async fn deliver(mut messages: mpsc::Receiver<Message>, client: Client, leadership: Leadership) {
    // A recorder merges repeats without comparing their text, so each text gets its own.
    let mut recorders: HashMap<String, Recorder> = HashMap::new();
    while let Some(message) = messages.recv().await {
        let Event { regarding, kind, reason, note } = match message {
            Message::Publish(event) => *event,
            Message::Flush(done) => {
                let _ = done.send(());
                continue;
            }
        };
        if recorders.len() >= REMEMBERED_TEXTS {
            recorders.clear();
        }
        let recorder =
            recorders.entry(note.clone()).or_insert_with(|| Recorder::new(client.clone(), "refit".into()));
        let event = kube::runtime::events::Event {
            type_: kind,
            reason,
            note: Some(note),
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Ok(Err(error)) = leadership.during_term(recorder.publish(&event, &regarding)).await {
            tracing::debug!("cannot record an event: {}", describe(&error));
        }
        tokio::time::sleep(PACE).await;
    }
}
