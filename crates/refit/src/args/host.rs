//! The flags for a host's packages, its container runtime and its way to downloads.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, read_to_string};

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Args};
use refit_api::{ComponentRelease, HostSettings, LONGEST_AUTHORITY};
use refit_protocol::{ArchiveDigest, PackageUse, ProxyUrl, Source, Version};

use super::goal::{one_of, set_list};
use super::secret_name;

const RUNTIME: &str = "Packages and runtime";
const NETWORK: &str = "Closed networks";

#[derive(Args)]
pub struct Host {
    /// Whether to upgrade through apt or dnf where they own the kubelet; auto does unless --source is given
    /// [default: auto]
    #[arg(long, value_name = "WHEN", value_parser = one_of::<PackageUse>(&["auto", "always", "never"]), help_heading = RUNTIME)]
    packages: Option<PackageUse>,
    /// Install this release of containerd
    #[arg(long, value_name = "VERSION", help_heading = RUNTIME)]
    containerd: Option<Version>,
    /// Where its archive is: an HTTPS mirror or file:///FOLDER on the node [default: GitHub]
    #[arg(long, value_name = "SOURCE", requires = "containerd", value_parser = Unechoed(archive_source), help_heading = RUNTIME)]
    containerd_source: Option<Source>,
    /// A digest that its archive must have; can be repeated
    #[arg(long, value_name = "[ARCH=]SHA256", requires = "containerd", help_heading = RUNTIME)]
    containerd_digest: Vec<ArchiveDigest>,
    /// Install this release of the CNI plugins
    #[arg(long, value_name = "VERSION", help_heading = RUNTIME)]
    cni_plugins: Option<Version>,
    /// Where their archive is: an HTTPS mirror or file:///FOLDER on the node [default: GitHub]
    #[arg(long, value_name = "SOURCE", requires = "cni_plugins", value_parser = Unechoed(archive_source), help_heading = RUNTIME)]
    cni_plugins_source: Option<Source>,
    /// A digest that their archive must have; can be repeated
    #[arg(long, value_name = "[ARCH=]SHA256", requires = "cni_plugins", help_heading = RUNTIME)]
    cni_plugins_digest: Vec<ArchiveDigest>,
    /// Take neither containerd nor the CNI plugins from a source image
    #[arg(long, help_heading = RUNTIME)]
    keep_runtime: bool,

    /// A proxy for the nodes' downloads, as http://HOST:PORT
    #[arg(long, value_name = "URL", value_parser = Unechoed(str::parse::<ProxyUrl>), help_heading = NETWORK)]
    download_proxy: Option<ProxyUrl>,
    /// Hosts, or .DOMAINs, to reach without that proxy
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = host, help_heading = NETWORK)]
    download_no_proxy: Vec<String>,
    /// A Secret in the agents' namespace, with the proxy's username and password
    #[arg(long, value_name = "NAME", value_parser = Unechoed(secret_name), help_heading = NETWORK)]
    download_proxy_secret: Option<String>,
    /// A PEM file on this machine with authorities that the nodes' downloads are to trust
    #[arg(long, value_name = "FILE", value_parser = authority, help_heading = NETWORK)]
    download_ca: Option<String>,
    /// A Secret in the agents' namespace for pulling the agent's image and a source image; can be repeated
    #[arg(long, value_name = "NAME", value_parser = Unechoed(secret_name), help_heading = NETWORK)]
    image_pull_secret: Vec<String>,
}

impl Host {
    pub fn names_runtime(&self) -> bool {
        self.containerd.is_some() || self.cni_plugins.is_some()
    }

    /// Sets what the flags that were given say, and leaves the rest.
    pub fn apply_flags(&self, settings: &mut HostSettings) {
        fn set<T: Clone>(field: &mut Option<T>, flag: Option<&T>) {
            *field = flag.cloned().or(field.take());
        }
        let HostSettings { packages, runtime, downloads, image_pull_secrets } = settings;
        *packages = self.packages.unwrap_or(*packages);
        for (field, version, source, digests) in [
            (&mut runtime.containerd, &self.containerd, &self.containerd_source, &self.containerd_digest),
            (&mut runtime.cni_plugins, &self.cni_plugins, &self.cni_plugins_source, &self.cni_plugins_digest),
        ] {
            if let Some(version) = version {
                *field = Some(release(field.take(), version, source.as_ref(), digests));
            }
        }
        runtime.keep |= self.keep_runtime;
        set(&mut downloads.proxy, self.download_proxy.as_ref());
        set_list(&mut downloads.no_proxy, &self.download_no_proxy);
        set(&mut downloads.proxy_secret, self.download_proxy_secret.as_ref());
        set(&mut downloads.certificate_authority, self.download_ca.as_ref());
        set_list(image_pull_secrets, &self.image_pull_secret);
    }
}

/// A policy's mirror holds for any version, and its pins only for its own.
fn release(
    policy: Option<ComponentRelease>,
    version: &Version,
    source: Option<&Source>,
    digests: &[ArchiveDigest],
) -> ComponentRelease {
    let source = source.cloned().or_else(|| policy.as_ref()?.source.clone());
    let pinned = policy.filter(|policy| digests.is_empty() && policy.version == *version);
    ComponentRelease {
        version: version.clone(),
        source,
        digests: pinned.map_or(digests.to_vec(), |it| it.digests),
    }
}

/// clap's own message would repeat the value, and with it any password.
#[derive(Clone)]
pub struct Unechoed<F>(pub F);

impl<F, T, E> TypedValueParser for Unechoed<F>
where
    F: Fn(&str) -> Result<T, E> + Clone + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
    E: Display,
{
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let flag = flag.and_then(Arg::get_long).unwrap_or_default();
        self.0(&value.to_string_lossy()).map_err(|error| {
            clap::Error::raw(ErrorKind::ValueValidation, format!("invalid --{flag}: {error}\n"))
                .with_cmd(command)
        })
    }
}

fn archive_source(text: &str) -> Result<Source, String> {
    match text.parse::<Source>().map_err(|error| error.to_string())? {
        Source::Image(_) => Err("an archive comes from https://HOST/PATH or file:///FOLDER".to_owned()),
        source => Ok(source),
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let bare = name.strip_prefix('.').unwrap_or(name);
    let valid = bare.starts_with(|c: char| c.is_ascii_alphanumeric())
        && bare.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    valid.then(|| name.to_owned()).ok_or("give hosts, or domains after a dot, with commas between them")
}

fn authority(path: &str) -> Result<String, String> {
    // The file may have no end.
    let text = File::open(path).and_then(|file| read_to_string(file.take(u64::from(LONGEST_AUTHORITY) + 1)));
    let text = text.map_err(|error| format!("cannot read it as PEM text: {error}"))?;
    if text.contains("PRIVATE KEY") {
        return Err(
            "it holds a private key, which would be stored in the cluster; give only certificates".into()
        );
    }
    if !text.contains("-----BEGIN CERTIFICATE-----") {
        return Err("it holds no PEM certificate".into());
    }
    if text.len() > LONGEST_AUTHORITY as usize {
        return Err(format!(
            "it is longer than {LONGEST_AUTHORITY} bytes; give only what the nodes do not yet trust"
        ));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, from_value, json, to_value};

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        host: Host,
    }

    fn overruled(policy: &Value, flags: &str) -> Result<Value, String> {
        let flags = Flags::try_parse_from(["refit"].into_iter().chain(flags.split(' ')))
            .map_err(|it| it.to_string())?;
        let mut settings = from_value(policy.clone()).unwrap();
        flags.host.apply_flags(&mut settings);
        Ok(to_value(settings).unwrap())
    }

    #[test]
    fn another_version_keeps_the_policys_mirror_and_drops_its_pins() {
        let containerd =
            json!({"version": "v2.1.4", "source": "https://m.test", "digests": ["ab".repeat(32)]});
        let policy = json!({"runtime": {"containerd": containerd}});
        let after = |flags| overruled(&policy, flags).unwrap()["runtime"]["containerd"].take();
        assert_eq!(after("--containerd 2.1.4"), containerd);
        assert_eq!(after("--containerd 2.1.5"), json!({"version": "v2.1.5", "source": "https://m.test"}));
    }

    #[test]
    fn an_endless_file_is_not_read_to_its_end() {
        assert_eq!(authority("/dev/zero").unwrap_err(), "it holds no PEM certificate");
    }

    #[test]
    fn a_refused_password_is_not_repeated() {
        for flags in [
            "--download-proxy http://me:hunter2@p.test",
            "--download-proxy-secret me:hunter2",
            "--containerd 2.1.4 --containerd-source https://me:hunter2@m.test",
        ] {
            let error = overruled(&json!({}), flags).unwrap_err();
            assert!(error.contains("invalid --") && !error.contains("hunter2"), "{error}");
        }
    }
}
