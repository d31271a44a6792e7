//! Answers planners' questions outside their reconciles, so that a dry run reads too.

use std::collections::HashSet;
use std::convert::Infallible;
use std::hash::Hash;

use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;

const CONCURRENT_READS: usize = 16;

pub struct Reader<Q> {
    sender: mpsc::UnboundedSender<Q>,
    receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<Q>>,
    unanswered: Mutex<HashSet<Q>>,
}

impl<Q> Default for Reader<Q> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded();
        Self { sender, receiver: receiver.into(), unanswered: Mutex::default() }
    }
}

impl<Q: Clone + Eq + Hash> Reader<Q> {
    /// A question that is already waiting for its answer is not asked twice.
    pub fn ask(&self, question: Q) {
        if self.unanswered.lock().insert(question.clone()) {
            // `self` holds the receiver, so this cannot fail.
            let _ = self.sender.unbounded_send(question);
        }
    }

    /// `read` stores its answer, and `wake` asks for the reconciles that wait for it.
    pub async fn serve<F: Future<Output = ()>>(&self, read: impl Fn(Q) -> F, wake: impl Fn(Q)) -> Infallible {
        let mut questions = self.receiver.lock().await;
        let answer = async |question: Q| {
            read(question.clone()).await;
            self.unanswered.lock().remove(&question);
            wake(question);
        };
        (&mut *questions).for_each_concurrent(CONCURRENT_READS, answer).await;
        std::future::pending().await
    }
}
