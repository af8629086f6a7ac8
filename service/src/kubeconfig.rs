//! Finds the cluster's address and credentials, by the same rules as kube's `Config::infer`.
//!
//! That function has a copy of the YAML decoder for each struct of a kubeconfig, and every agent would lock them
//! all in memory. Here the YAML becomes JSON first, as it does in kubectl.

use anyhow::{Context, Result, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use std::env;
use std::path::{Path, PathBuf};

/// Reads the files in `KUBECONFIG`, or else `~/.kube/config`. If that fails, it takes the pod's credentials.
pub async fn infer() -> Result<Config> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        paths.extend(env::home_dir().map(|home| home.join(".kube/config")));
    }
    let mut config = load(&paths).await.or_else(|no_file| {
        Config::incluster().map_err(|no_pod| anyhow!("as a pod: {no_pod}; from a kubeconfig: {no_file:#}"))
    })?;
    config.apply_debug_overrides();
    Ok(config)
}

/// Merges the files. The first to set a value wins.
async fn load(paths: &[PathBuf]) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let documents = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        merged = documents.into_iter().try_fold(merged, Kubeconfig::merge)?;
    }
    Ok(Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await?)
}

fn read(path: &Path) -> Result<Vec<Kubeconfig>> {
    let mut documents = Vec::new();
    for json in serde_saphyr::from_multiple::<Value>(&to_text(&std::fs::read(path)?)?)? {
        let mut document = serde_json::from_value(json)?;
        resolve_paths(&mut document, path.parent().unwrap_or(path));
        documents.push(document);
    }
    Ok(documents)
}

/// Decodes UTF-8, or the UTF-16 that PowerShell writes.
fn to_text(bytes: &[u8]) -> Result<String> {
    let (rest, to_unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xFF, 0xFE, rest @ ..] => (rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => (rest, u16::from_be_bytes),
        _ => return Ok(str::from_utf8(bytes)?.trim_start_matches('\u{feff}').into()),
    };
    Ok(char::decode_utf16(rest.as_chunks().0.iter().copied().map(to_unit)).collect::<Result<_, _>>()?)
}

/// Makes the relative paths in a kubeconfig start at its own directory.
fn resolve_paths(config: &mut Kubeconfig, directory: &Path) {
    let resolve = |path: &mut String| *path = directory.join(&*path).to_string_lossy().into();
    for cluster in config.clusters.iter_mut().flat_map(|named| &mut named.cluster) {
        cluster.certificate_authority.iter_mut().for_each(resolve);
    }
    for user in config.auth_infos.iter_mut().flat_map(|named| &mut named.auth_info) {
        let files = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        files.into_iter().flatten().for_each(resolve);
        // A command without a slash is looked up in `PATH`.
        let commands = user.exec.iter_mut().flat_map(|exec| &mut exec.command);
        commands.filter(|command| command.contains('/')).for_each(resolve);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::client::ConfigExt;
    use serde_json::json;
    use std::fs;

    const KUBECONFIG: &str = r#"
apiVersion: v1
kind: Config
current-context: main
preferences: {}
contexts:
- {name: main, context: {cluster: "1", user: admin, namespace: sbd}}
clusters:
- name: "1"
  cluster: {server: "https://127.0.0.1:1", insecure-skip-tls-verify: true}
- name: other
  cluster:
    certificate-authority: ca.crt
    extensions: [{name: tool, extension: {port: 1}}]
users:
- name: admin
  user: {client-certificate: pki/admin.crt, client-key: /pki/admin.key, tokenFile: token}
- name: plugin
  user:
    exec: {command: bin/login, args: [get], env: null, interactiveMode: Never}
- name: plugin-in-path
  user: {exec: {command: login}}
"#;

    #[test]
    fn a_file_is_read_as_kube_reads_it_in_each_encoding() {
        let directory = tempfile::tempdir().unwrap();
        let (path, marked) = (directory.path().join("config"), format!("\u{feff}{KUBECONFIG}"));
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(to_bytes).collect();
        for bytes in
            [KUBECONFIG.into(), marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            fs::write(&path, bytes).unwrap();
            assert_eq!(json!(read(&path).unwrap()), json!([Kubeconfig::read_from(&path).unwrap()]));
        }
    }

    #[tokio::test]
    async fn files_are_merged_and_the_first_to_set_a_value_wins() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["empty", "first", "second"].map(|name| directory.path().join(name));
        let first = "contexts: [{name: main, context: {cluster: '1', user: admin, namespace: first}}]";
        for (path, text) in paths.iter().zip(["", first, KUBECONFIG]) {
            fs::write(path, text).unwrap();
        }
        let config = load(&paths).await.unwrap();
        assert_eq!((&*config.default_namespace, config.cluster_url.port_u16()), ("first", Some(1)));
    }

    /// This is kube's one use of JSONPath, which `service/jsonpath` provides.
    #[test]
    fn the_gcp_provider_finds_a_token_in_its_commands_output() {
        let finds_token = |key| {
            let output = r#"{"credential":{"access_token":"a"}}"#;
            let settings = json!({"cmd-path": "echo", "cmd-args": output, "token-key": key});
            let user = json!({"auth-provider": {"name": "gcp", "config": settings}});
            let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
            config.auth_info = serde_json::from_value(user).unwrap();
            config.auth_layer().is_ok_and(|layer| layer.is_some())
        };
        assert_eq!(["{.credential.access_token}", "{.credential.other}"].map(finds_token), [true, false]);
    }
}
