use std::fmt;

use crate::observe::evictions::Eviction;
use crate::observe::{HookRun, Write};
use crate::words;

/// A write, or one of the requests whose answers or inputs no cache holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Write(Box<Write>),
    Evict(Vec<Eviction>),
    SetEtcdTag(String),
    StartHook(Box<HookRun>),
    Query { update_uid: String, queries: Vec<String> },
}

impl From<Write> for Effect {
    fn from(write: Write) -> Self {
        Self::Write(Box::new(write))
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(write) => write.fmt(f),
            Self::Evict(evictions) => {
                write!(
                    f,
                    "evict {}",
                    words::some_of(evictions.iter().map(|eviction| eviction.pod.key.to_string()))
                )
            }
            Self::SetEtcdTag(tag) => write!(f, "enter the etcd tag {tag} in kubeadm-config"),
            Self::StartHook(run) => write!(f, "create the hook's Job {}", run.name),
            Self::Query { .. } => write!(f, "query Prometheus"),
        }
    }
}
