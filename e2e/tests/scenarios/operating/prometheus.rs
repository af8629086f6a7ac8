//! Runs a real Prometheus on loopback, which scrapes the lab's pods through the API server's proxy.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Cluster, paths, unix_time};
use serde_json::{Value, json};

pub struct Prometheus {
    process: Child,
    url: String,
    started: u64,
}

impl Prometheus {
    /// Starts Prometheus with the relabelling and alerts from `config/monitoring`. Distributions build
    /// Prometheus without Kubernetes discovery, so the pods are static targets, with the labels that
    /// discovery would give them.
    pub fn start(lab: &Cluster) -> Result<Self> {
        let (dir, shipped) = (lab.dir().join("prometheus"), paths::repository().join("config/monitoring"));
        fs::create_dir(&dir)?;
        fs::copy(shipped.join("alerts.yaml"), dir.join("alerts.yaml"))?;
        let kubeconfig = lab.kubectl().run(&["config", "view", "--raw", "--minify", "-o", "json"])?;
        let kubeconfig: Value = serde_json::from_str(&kubeconfig)?;
        let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().context("no server")?;
        let pods = lab.kubectl().get(&["pods", "-n", NAMESPACE])?;
        let targets: Value =
            pods["items"].as_array().into_iter().flatten().map(|pod| target(pod, server)).collect();
        let config = fs::read_to_string(shipped.join("prometheus.yaml"))?;
        let relabelling = config.split_once("    relabel_configs:\n").context("no relabelling")?.1;
        let token = &kubeconfig["users"][0]["user"]["token"];
        let config = format!(
            "global: {{scrape_interval: 2s, evaluation_interval: 2s}}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sbd
    scheme: https
    tls_config: {{insecure_skip_verify: true}}
    authorization: {{credentials: {token}}}
    static_configs: {targets}
    relabel_configs:
{relabelling}"
        );
        fs::write(dir.join("prometheus.yml"), config)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        // The kernel kills Prometheus when this thread ends, even if the test is killed.
        let process = Command::new(paths::tool("setpriv")?)
            .arg("--pdeathsig=KILL")
            .arg(paths::tool("prometheus")?)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&dir)
            .stderr(File::create(lab.dir().join("logs/prometheus.log"))?)
            .spawn()?;
        Ok(Self { process, url: format!("http://{address}"), started: unix_time() as u64 })
    }

    /// Returns the series that `query` has produced since the start, except those that were always NaN.
    pub fn history(&self, lab: &Cluster, query: &str) -> Result<Vec<Value>> {
        let mut command = Command::new(paths::tool("promtool")?);
        command.args([
            "query",
            "range",
            "-o",
            "json",
            "--step=1s",
            &format!("--start={}", self.started),
            &self.url,
            query,
        ]);
        let mut series: Vec<Value> = serde_json::from_str(&super::run(lab.kubectl(), command)?.success()?)?;
        series.retain(|series| {
            series["values"].as_array().into_iter().flatten().any(|sample| sample[1] != "NaN")
        });
        Ok(series)
    }
}

fn target(pod: &Value, server: &str) -> Value {
    let (name, port) = (&pod["metadata"]["name"], &pod["spec"]["containers"][0]["ports"][0]);
    let pod_name = name.as_str().unwrap_or_default();
    json!({"targets": [server.trim_start_matches("https://")], "labels": {
        "__metrics_path__": format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod_name}:{}/proxy/metrics", port["containerPort"]),
        "__meta_kubernetes_pod_name": name,
        "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
        "__meta_kubernetes_pod_container_port_name": port["name"],
        "__meta_kubernetes_pod_label_app_kubernetes_io_name": pod["metadata"]["labels"]["app.kubernetes.io/name"],
    }})
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
