//! A Kubernetes client with the limits that kube's default one lacks.

pub mod kubeconfig;

mod counted;
mod token_file;

use std::sync::Arc;
use std::time::Duration;

use kube::client::{AuthError, ClientBuilder};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tower::layer::layer_fn;
use tower::limit::RateLimitLayer;
use tower::timeout::TimeoutLayer;
use tower::util::MapRequestLayer;

use self::counted::Counted;
use self::token_file::TokenFile;
use crate::Metrics;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Until the headers arrive, which spares watches: theirs come at once.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// The server ends every watch after this long, so a longer silence is a dead connection.
pub(crate) const WATCH_SECONDS: u32 = 60;
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

const REQUESTS_PER_BURST: u64 = 50;
const BURST: Duration = Duration::from_millis(100);

/// In bytes. Each request's path is added to it.
const LONGEST_SERVER: usize = 2048;

/// Which API server a client talks to.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// The one that holds Refit's objects, and whose time counts.
    Home,
    Workload,
}

impl Peer {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Home => "home",
            Self::Workload => "workload",
        }
    }
}

/// For a program that serves no metrics.
pub fn connect(config: Config) -> Result<Client, kube::Error> {
    connect_counted(config, &Metrics::default(), Peer::Home)
}

pub fn connect_counted(mut config: Config, metrics: &Metrics, peer: Peer) -> Result<Client, kube::Error> {
    check(&config)?;
    // Fails only when a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // kube would repeat a refused eviction for minutes, and hide an outage from the watches.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(READ_TIMEOUT);
    let agent = http::HeaderValue::from_static(concat!("refit/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    let token = take_token_file(&mut config)?.map(Arc::new);
    let log_in = move |mut request: http::Request<kube::client::Body>| {
        request.headers_mut().extend(token.as_ref().map(|it| (http::header::AUTHORIZATION, it.header())));
        request
    };
    Ok(ClientBuilder::try_from(config)?
        .with_layer(&MapRequestLayer::new(log_in))
        .with_layer(&TimeoutLayer::new(RESPONSE_TIMEOUT))
        .with_layer(&RateLimitLayer::new(REQUESTS_PER_BURST, BURST))
        .with_layer(&layer_fn(|inner| Counted::new(inner, metrics.clone(), peer)))
        .build())
}

/// As for kubectl, the file goes before a token beside it and before a plugin, if it can be read.
fn take_token_file(config: &mut Config) -> Result<Option<TokenFile>, kube::Error> {
    let login = &mut config.auth_info;
    match login.token_file.take().map(|path| TokenFile::open(path.into())) {
        Some(Ok(file)) => {
            (login.token, login.exec) = (None, None);
            Ok(Some(file))
        }
        Some(Err(error)) if login.token.is_none() => Err(kube::Error::Auth(error)),
        Some(Err(_)) | None => Ok(None),
    }
}

/// kube panics over each of these.
fn check(config: &Config) -> Result<(), kube::Error> {
    let server = &config.cluster_url;
    if server.scheme().is_none() || server.to_string().len() > LONGEST_SERVER {
        let cause =
            format!("its server must be a URL such as https://HOST:PORT, of at most {LONGEST_SERVER} bytes");
        return Err(kube::Error::Service(cause.into()));
    }
    let token = config.auth_info.token.as_ref().map_or("", ExposeSecret::expose_secret);
    http::HeaderValue::try_from(token)
        .map(drop)
        .map_err(|it| kube::Error::Auth(AuthError::InvalidBearerToken(it)))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::StatusCode;
    use tokio::net::TcpListener;
    use tokio::time::Instant;

    use super::*;

    fn client_of(listener: &TcpListener, metrics: &Metrics) -> Client {
        let url = format!("http://{}", listener.local_addr().unwrap());
        connect_counted(Config::new(url.parse().unwrap()), metrics, Peer::Home).unwrap()
    }

    async fn throttling_server(metrics: &Metrics) -> (Client, Arc<AtomicUsize>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = client_of(&listener, metrics);
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        let app = axum::Router::new().fallback(move || async move {
            counter.fetch_add(1, Ordering::Relaxed);
            StatusCode::TOO_MANY_REQUESTS
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        (client, requests)
    }

    #[tokio::test]
    async fn a_429_is_returned_and_not_retried() {
        let metrics = Metrics::default();
        let (client, requests) = throttling_server(&metrics).await;
        let error = client.apiserver_version().await.unwrap_err();
        assert!(matches!(error, kube::Error::Api(status) if status.code == 429));
        assert_eq!(requests.load(Ordering::Relaxed), 1);
        assert!(
            metrics.render().contains(r#"refit_api_requests_total{peer="home",verb="get",result="429"} 1"#)
        );
    }

    #[tokio::test]
    async fn requests_are_paced() {
        let metrics = Metrics::default();
        let (client, _) = throttling_server(&metrics).await;
        let start = Instant::now();
        futures::future::join_all((0..=2 * REQUESTS_PER_BURST).map(|_| client.apiserver_version())).await;
        assert!(start.elapsed() >= 2 * BURST);
        let text = metrics.render();
        let held =
            text.lines().find_map(|it| it.strip_prefix(r#"refit_api_throttled_seconds_total{peer="home"} "#));
        assert!(held.unwrap().parse::<f64>().unwrap() > 0.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_is_given_up_on() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = client_of(&listener, &Metrics::default());
        let answer = tokio::time::timeout(RESPONSE_TIMEOUT + BURST, client.apiserver_version()).await;
        assert!(answer.expect("the client's own timeout comes first").is_err());
    }

    #[tokio::test]
    async fn what_kube_would_panic_over_is_refused() {
        let refusal = |server: &str, token: &str| {
            let mut config = Config::new(server.parse().unwrap());
            config.auth_info.token = Some(token.into());
            crate::describe(&connect(config).err().unwrap())
        };
        for server in ["127.0.0.1:1", "/api", &format!("http://127.0.0.1:1/{}", "a".repeat(65_500))] {
            assert!(refusal(server, "").starts_with("its server must be a URL"));
        }
        assert!(
            refusal("http://127.0.0.1:1", "hunter2\n").ends_with("a line break or another control character")
        );
    }
}
