//! An HTTP client for the API server, with the administrator's token. It keeps its connections open, because
//! running kubectl is too slow for a thousand nodes.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use sbd_e2e::ControlPlane;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::in_parallel;

/// How many items [`for_each_in_parallel`] works on at once.
pub const WORKERS: usize = 8;

#[derive(Clone)]
pub struct ApiClient {
    http: Agent,
    server: String,
    token: String,
}

impl ApiClient {
    pub fn of(control_plane: &ControlPlane) -> Result<Self> {
        let ca = Certificate::from_pem(&std::fs::read(control_plane.ca_certificate())?)?;
        #[allow(deprecated, reason = "ring is the provider that the product has")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::new_with_certs(&[ca])).build())
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(std::time::Duration::from_secs(30)))
            .max_idle_connections(8 * WORKERS)
            .max_idle_connections_per_host(8 * WORKERS);
        let kubeconfig: Value = serde_json::from_slice(&std::fs::read(control_plane.kubeconfig())?)?;
        let token = kubeconfig["users"][0]["user"]["token"].as_str().context("no token")?.into();
        Ok(Self { http: config.build().into(), server: format!("https://{}", control_plane.api()), token })
    }

    pub fn get_text(&self, path: &str) -> Result<String> {
        self.send("GET", path, String::new())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path)?)?)
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<String> {
        self.send("POST", path, object.to_string())
    }

    /// Applies a JSON merge patch.
    pub fn merge(&self, path: &str, patch: &Value) -> Result<String> {
        self.send("PATCH", path, patch.to_string())
    }

    /// Watches the metadata of the objects at `path`, from now on. The watch ends when the result is dropped.
    pub fn watch_metadata(&self, path: &str) -> Result<impl Iterator<Item = Value> + Send + use<>> {
        // No object has this name, so the list gives only the version to begin at.
        let list = self.get(&format!("{path}?fieldSelector=metadata.name=-"))?;
        let version = list["metadata"]["resourceVersion"].as_str().context("the list has no version")?;
        let request = self
            .http
            .get(format!("{}{path}?watch=true&resourceVersion={version}", self.server))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        let answer = request.config().timeout_global(Some(super::WAIT_LIMIT)).build().call()?;
        ensure!(answer.status().is_success(), "cannot watch {path}: {}", answer.status());
        let reader = std::io::BufReader::new(answer.into_body().into_reader());
        Ok(serde_json::Deserializer::from_reader(reader).into_iter().map_while(Result::ok))
    }

    fn send(&self, method: &str, path: &str, body: String) -> Result<String> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("Authorization", format!("Bearer {}", self.token))
            .header(
                "Content-Type",
                if method == "PATCH" { "application/merge-patch+json" } else { "application/json" },
            );
        let mut answer = self.http.run(request.body(body)?)?;
        let text = answer.body_mut().with_config().limit(u64::MAX).read_to_string()?;
        ensure!(answer.status().is_success(), "{method} {path}: {text}");
        Ok(text)
    }
}

/// Runs `work` on every item, in [`WORKERS`] threads.
pub fn for_each_in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let take = || items.get(next.fetch_add(1, Ordering::Relaxed));
    in_parallel(0..WORKERS, |_| std::iter::from_fn(take).try_for_each(&work)).map(drop)
}
