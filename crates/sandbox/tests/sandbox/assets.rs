//! `refit-sandbox assets`, with an empty environment and a mirror on loopback.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const KUBERNETES: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubeadm",
    "kubelet",
    "kube-proxy",
];
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

struct Mirror {
    home: TempDir,
    url: String,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    fn start() -> Self {
        let home = tempfile::tempdir().unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(home.path().join("mirror.crt"), identity.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.into()], key);
        let tls = Arc::new(tls.unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mirror = Self { home, url, files: Arc::new(Mutex::new(releases())), asked: Arc::default() };
        let (files, asked) = (Arc::clone(&mirror.files), Arc::clone(&mirror.asked));
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(Arc::clone(&tls)).unwrap(), socket.unwrap());
                let head = BufReader::new(&mut stream).lines().map_while(Result::ok);
                let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                asked.lock().unwrap().push(path.to_owned());
                let (status, body) =
                    files.lock().unwrap().get(path).map_or((404, vec![]), |body| (200, body.clone()));
                let head = format!(
                    "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
            }
        });
        mirror
    }

    fn assets(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_refit-sandbox"));
        command.arg("assets").args(arguments).env_clear();
        command
            .env("XDG_CACHE_HOME", self.home.path())
            .env("SSL_CERT_FILE", self.home.path().join("mirror.crt"));
        command
            .env("REFIT_KUBERNETES_MIRROR", &self.url)
            .env("REFIT_ETCD_MIRROR", format!("{}/etcd/", self.url));
        command
    }
}

/// Each program's content is its name.
fn releases() -> HashMap<String, Vec<u8>> {
    let digest = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    let mut files = HashMap::new();
    for program in KUBERNETES {
        let path = format!("/v1.34.3/bin/linux/{ARCHITECTURE}/{program}");
        files.insert(format!("{path}.sha256"), digest(program.as_bytes()).into());
        files.insert(path, program.into());
    }
    let name = format!("etcd-v3.5.21-linux-{ARCHITECTURE}");
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in ["etcdctl", "etcd"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(program.len() as u64);
        archive.append_data(&mut header, format!("{name}/{program}"), program.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums =
        format!("{}  etcd-v3.5.21-darwin-arm64.zip\n{}  {name}.tar.gz\n", digest(b""), digest(&archive));
    files.insert("/etcd/v3.5.21/SHA256SUMS".into(), sums.into());
    files.insert(format!("/etcd/v3.5.21/{name}.tar.gz"), archive);
    files
}

fn folder(command: &mut Command) -> PathBuf {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap().trim_end().into()
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the official control plane is built for Linux only")]
fn processes_that_ask_at_once_share_one_download() {
    let mirror = Mirror::start();
    let folders = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| folder(&mut mirror.assets(&["--node"])))).map(|it| it.join().unwrap())
    });
    assert!(folders.iter().all(|folder| *folder == folders[0] && folder.starts_with(mirror.home.path())));
    for program in KUBERNETES.into_iter().chain(["etcd"]) {
        assert_eq!(fs::read_to_string(folders[0].join(program)).unwrap(), program);
        assert_eq!(folders[0].join(program).metadata().unwrap().permissions().mode() & 0o777, 0o755);
    }
    assert_eq!(mirror.asked.lock().unwrap().len(), releases().len());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the official control plane is built for Linux only")]
fn a_bad_download_is_named_and_never_cached() {
    let mirror = Mirror::start();
    assert!(refusal(&mut mirror.assets(&["--version", "1.99.0"])).contains("/v1.99.0/bin/linux/"));
    assert!(refusal(mirror.assets(&[]).env_remove("SSL_CERT_FILE")).contains("certificate"));
    let plain = mirror.url.replace("https", "http");
    assert!(
        refusal(mirror.assets(&[]).env("REFIT_ETCD_MIRROR", plain))
            .contains("REFIT_ETCD_MIRROR must be https")
    );

    let kubectl = format!("/v1.34.3/bin/linux/{ARCHITECTURE}/kubectl");
    mirror.files.lock().unwrap().insert(kubectl, b"damaged".into());
    assert!(refusal(&mut mirror.assets(&[])).contains("kubectl has the SHA-256"));
    *mirror.files.lock().unwrap() = releases();
    assert_eq!(fs::read(folder(&mut mirror.assets(&[])).join("kubectl")).unwrap(), b"kubectl");
}

fn install(folder: &Path, programs: &[&str]) {
    fs::create_dir_all(folder).unwrap();
    for program in programs {
        fs::write(folder.join(program), "#!/bin/sh\necho Kubernetes v1.33.4\n").unwrap();
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the official control plane is built for Linux only")]
fn installed_programs_are_used_unless_their_version_is_wrong() {
    let mirror = Mirror::start();
    let [chosen, path] = ["chosen", "path"].map(|name| mirror.home.path().join(name));
    install(&chosen, &KUBERNETES);
    install(&path, &["etcd"]);
    let ask =
        |arguments| folder(mirror.assets(arguments).env("KUBEBUILDER_ASSETS", &chosen).env("PATH", &path));

    let gathered = ask(&[]);
    assert_eq!(gathered.join("etcd").read_link().unwrap(), path.join("etcd"));
    assert_eq!(gathered.join("kubectl").read_link().unwrap(), chosen.join("kubectl"));
    install(&chosen, &["etcd"]);
    assert_eq!(ask(&["--version", "1.33.4", "--node"]), chosen);
    assert!(mirror.asked.lock().unwrap().is_empty());
    assert!(ask(&["--version", "1.34.3"]).ends_with("refit/kubernetes-v1.34.3/bin"));
}
