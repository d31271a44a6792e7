//! The host's files, programs and services. Nothing here decides anything.

pub mod architecture;
pub mod archive;
pub mod command;
pub mod command_line;
pub mod etcd;
pub mod etcd_copies;
pub mod files;
pub mod http;
pub mod image_store;
pub mod kubectl;
pub mod manifests;
pub mod selinux;
pub mod static_pod;
pub mod systemd;
pub mod tls;
pub mod version;
