//! Fetches an HTTP inventory of machines, and reads which of them are retired. An answer that may be
//! incomplete is an error. The errors call the inventory "it", because they are shown after "the inventory
//! is not trusted:".

use super::client::root_cause;
use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, LINK, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sbd_api::etcd::Inventory;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 4 << 20;
const PAGINATED: &str = "its answer has more pages: change the URL so that one page lists every machine";

/// The keys by which APIs say that there is another page, in lower case and without punctuation.
const NEXT_PAGE_KEYS: [&str; 8] =
    ["next", "nextpage", "nextpagetoken", "nexttoken", "nextlink", "odatanextlink", "continue", "hasmore"];
/// The keys by which APIs give the number of items on all pages.
const TOTAL_KEYS: [&str; 4] = ["count", "total", "totalcount", "totalentries"];

/// Whether each machine is retired, by its name in lower case.
pub type Machines = BTreeMap<String, bool>;

/// `secret` may hold a `ca.crt` to trust in place of the public roots, and a bearer `token`.
pub async fn fetch(inventory: &Inventory, secret: &BTreeMap<String, Vec<u8>>) -> Result<Machines> {
    let body = tokio::time::timeout(TIMEOUT, get(&inventory.url, secret)).await;
    parse(inventory, &body.map_err(|_| anyhow!("it did not answer within {}s", TIMEOUT.as_secs()))??)
}

async fn get(url: &str, secret: &BTreeMap<String, Vec<u8>>) -> Result<Bytes> {
    let mut roots = rustls::RootCertStore::empty();
    match secret.get("ca.crt") {
        Some(pem) => drop(roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten())),
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    #[allow(deprecated, reason = "ring is the provider that the API client has")]
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let client = Client::builder(TokioExecutor::new()).build(connector.enable_http1().build());
    let mut request = Request::get(url).header(ACCEPT, "application/json").header(USER_AGENT, "sbd-operator");
    if let Some(token) = secret.get("token") {
        ensure!(url.starts_with("https://"), "a token is sent only over https");
        request = request.header(AUTHORIZATION, [b"Bearer ", token.trim_ascii()].concat());
    }
    let request = request.body(Empty::<Bytes>::new()).context("its URL or its token is malformed")?;
    let answer = client.request(request).await.map_err(root_cause)?;
    ensure!(answer.status() == StatusCode::OK, "it answered {}", answer.status());
    let mut links = answer.headers().get_all(LINK).iter().filter_map(|link| link.to_str().ok());
    ensure!(!links.any(|link| link.replace('"', "").contains("rel=next")), PAGINATED);
    let body = Limited::new(answer.into_body(), MAX_BYTES).collect().await;
    Ok(body.map_err(|error| anyhow!("its answer is cut short, or over 4 MiB: {error}"))?.to_bytes())
}

fn parse(inventory: &Inventory, body: &[u8]) -> Result<Machines> {
    let answer: Value = serde_json::from_slice(body).context("its answer is not JSON")?;
    let items = answer.pointer(&inventory.items_path).and_then(Value::as_array);
    let items = items.context("its answer has no list at itemsPath")?;
    ensure!(!items.is_empty(), "its list is empty");
    ensure!(!is_partial(&answer, items.len()), PAGINATED);
    let mut machines = Machines::new();
    for item in items {
        let text = |path| item.pointer(path).and_then(Value::as_str);
        let name = text(&inventory.name_path).filter(|name| !name.is_empty());
        let name = name.context("one of its machines has no name at namePath")?;
        let is_retired = text(&inventory.state_path)
            .is_some_and(|state| inventory.retired_states.iter().any(|retired| retired == state));
        // A name may have been reused, so it is retired only if every machine of that name is.
        *machines.entry(name.to_ascii_lowercase()).or_insert(true) &= is_retired;
    }
    Ok(machines)
}

/// Whether any key in the answer points to more pages. Arrays are not searched, so neither are the machines.
fn is_partial(value: &Value, listed: usize) -> bool {
    value.as_object().into_iter().flatten().any(|(key, value)| {
        let key = key.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphabetic(), "");
        let is_set = !(value.is_null() || *value == "" || *value == false);
        NEXT_PAGE_KEYS.contains(&&*key) && is_set
            || TOTAL_KEYS.contains(&&*key) && value.as_u64().is_some_and(|total| total > listed as u64)
            || is_partial(value, listed)
    })
}

/// Whether the machine with these names is retired, which needs every listed name to be. `None` if the
/// inventory lists none of them.
pub fn says_retired(machines: &Machines, aliases: &[String]) -> Option<bool> {
    aliases.iter().filter_map(|alias| machines.get(alias).copied()).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(answer: Value) -> Result<Machines> {
        parse(
            &serde_json::from_value(json!({"url": "", "itemsPath": "/all"})).unwrap(),
            answer.to_string().as_bytes(),
        )
    }

    #[test]
    fn a_name_is_retired_only_if_every_machine_that_has_it_is() {
        let all =
            json!([{"name": "A", "state": "retired"}, {"name": "b", "state": "retired"}, {"name": "b"}]);
        let machines = read(json!({"all": all, "count": 3, "next": null})).unwrap();
        assert_eq!(machines, [("a".into(), true), ("b".into(), false)].into());
        assert_eq!(says_retired(&machines, &["a".into(), "b".into()]), Some(false));
    }

    #[test]
    fn an_empty_partial_or_odd_answer_is_not_believed() {
        let one = json!([{"name": "a"}]);
        for answer in [
            json!({"all": []}),
            json!({"error": "busy"}),
            json!({"all": [{"name": "a"}, {"id": 2}]}),
            json!({"all": one, "links": {"pages": {"next": "https://…"}}}),
            json!({"all": one, "nextPageToken": "x"}),
            json!({"all": one, "meta": {"total": 2}}),
        ] {
            assert!(read(answer.clone()).is_err(), "{answer}");
        }
    }
}
