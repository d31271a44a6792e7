//! The host's files, programs and services. Nothing here decides anything.

pub mod command;
pub mod files;
pub mod http;
pub mod kubectl;
pub mod manifests;
pub mod systemd;
