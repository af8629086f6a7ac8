//! A real Kubernetes control plane with no nodes, for tests that need no root.

mod components;
mod credentials;

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;

use crate::{Kubectl, paths};
pub(crate) use components::{Components, Settings};
pub(crate) use credentials::Credentials;

/// etcd, the API server with RBAC on, the controller manager and the scheduler, on loopback.
///
/// Its processes and its directory are removed when it is dropped, or when this process ends in any way. It
/// is therefore safe to keep one in a `static`.
pub struct ControlPlane {
    components: Components,
    credentials: Credentials,
    api: SocketAddrV4,
    dir: PathBuf,
    _cleanup: CleanupProcess,
}

impl ControlPlane {
    /// Starts with all the controllers, so that a Node with no kubelet becomes NotReady.
    pub fn start() -> Result<Self> {
        Self::start_with_retries("*")
    }

    /// Starts without the node lifecycle controller, so that a Node with no kubelet keeps the conditions that
    /// a test gives it.
    pub fn without_node_monitor() -> Result<Self> {
        Self::start_with_retries("*,-node-lifecycle-controller")
    }

    /// Starts without the controllers of ReplicaSets and StatefulSets, so that the caller creates their pods.
    pub fn without_workload_controllers() -> Result<Self> {
        Self::start_with_retries("*,-replicaset-controller,-statefulset-controller")
    }

    fn start_with_retries(controllers: &'static str) -> Result<Self> {
        // Another process can take a free port before a component binds it, so try up to three times.
        let lost_a_port = |error: &anyhow::Error| error.to_string().contains("already in use");
        for _ in 0..2 {
            match Self::start_on_free_ports(controllers) {
                Err(error) if lost_a_port(&error) => {}
                result => return result,
            }
        }
        Self::start_on_free_ports(controllers)
    }

    fn start_on_free_ports(controllers: &'static str) -> Result<Self> {
        let temporary = tempfile::Builder::new().prefix("sbd-control-plane-").tempdir()?;
        std::fs::set_permissions(&temporary, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let cleanup = CleanupProcess::start(temporary.path())?;
        let dir = temporary.keep();
        let credentials = Credentials::create(&dir, Ipv4Addr::LOCALHOST)?;
        let [api_port, etcd_port, etcd_peer_port] = free_ports()?;
        let api = SocketAddrV4::new(Ipv4Addr::LOCALHOST, api_port);
        let settings = Settings {
            dir: dir.clone(),
            logs: dir.clone(),
            api,
            etcd_port,
            etcd_peer_port,
            process_group: Some(cleanup.0.id()),
            controllers,
        };
        Ok(Self {
            components: Components::start(settings, &credentials)?,
            credentials,
            api,
            dir,
            _cleanup: cleanup,
        })
    }

    /// Returns a kubectl that acts as the cluster's administrator.
    pub fn kubectl(&self) -> &Kubectl {
        self.components.admin()
    }

    /// Returns the path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        self.kubectl().kubeconfig()
    }

    pub fn api(&self) -> SocketAddrV4 {
        self.api
    }

    /// Returns the path of the CA certificate. The API server's certificate is also valid for 10.96.0.1, the
    /// address of the `kubernetes` Service.
    pub fn ca_certificate(&self) -> PathBuf {
        self.dir.join("ca.crt")
    }

    /// Kills the controller manager and the scheduler.
    pub fn stop_controllers(&mut self) -> Result<()> {
        self.components.stop_controllers()
    }

    /// Kills the API server.
    pub fn stop_api(&mut self) -> Result<()> {
        self.components.stop_api()
    }

    pub fn start_api(&mut self) -> Result<()> {
        self.components.start_api()
    }

    /// Returns the directory that holds the components' logs. A test may put its own files there.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a kubeconfig with a real token of an existing ServiceAccount.
    pub fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        let request = ["create", "token", name, "-n", namespace, "--duration=24h"];
        self.kubeconfig_for(self.kubectl().run(&request)?.trim())
    }

    /// Writes a kubeconfig with this token.
    pub fn kubeconfig_for(&self, token: &str) -> Result<PathBuf> {
        let file = tempfile::Builder::new().suffix(".conf").tempfile_in(&self.dir)?;
        let (_, path) = file.keep()?;
        self.credentials.write_kubeconfig(&path, self.api, token)?;
        Ok(path)
    }
}

fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let listeners = [bind()?, bind()?, bind()?];
    let [api, etcd, etcd_peer] = listeners.each_ref().map(TcpListener::local_addr);
    Ok([api?.port(), etcd?.port(), etcd_peer?.port()])
}

/// A shell that cleans up even if this process is killed with SIGKILL. It leads the components' process
/// group. When its standard input closes, it starts a process outside that group, which kills the group and
/// removes the directory.
struct CleanupProcess(Child);

impl CleanupProcess {
    fn start(dir: &Path) -> Result<Self> {
        const SCRIPT: &str = r#"read -r _
            "$1" sh -c 'kill -s KILL -- "-$1"; rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }' - $$ "$2" &
            wait"#;
        let child = Command::new("sh")
            .args(["-c", SCRIPT, "cleanup"])
            .arg(paths::tool("setsid")?)
            .arg(dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self(child))
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        // `wait` first closes the shell's standard input, which starts the clean-up.
        self.0.wait().ok();
        // The pipe closes only after the directory has been removed, so this waits for the removal.
        if let Some(mut output) = self.0.stdout.take() {
            std::io::copy(&mut output, &mut std::io::sink()).ok();
        }
    }
}
