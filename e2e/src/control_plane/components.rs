//! Runs etcd, the API server, the controller manager and the scheduler. A lab with nodes and a bare
//! [`ControlPlane`](crate::ControlPlane) both use this.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Credentials;
use crate::process::{CommandExt, tail, tool};
use crate::{Kubectl, kubernetes_version, wait_for};

const API_SERVER: &str = "kube-apiserver";
const START_TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) struct Settings {
    /// The directory that holds the [`Credentials`]. etcd also stores its data there.
    pub dir: PathBuf,
    pub logs: PathBuf,
    pub api: SocketAddrV4,
    pub etcd_port: u16,
    pub etcd_peer_port: u16,
    /// The process group that the components join, if any.
    pub process_group: Option<u32>,
    /// The controller manager's flag `--controllers`.
    pub controllers: &'static str,
}

/// The running processes of a control plane. They are killed when this value is dropped.
pub(crate) struct Components {
    settings: Settings,
    admin: Kubectl,
    running: BTreeMap<&'static str, Child>,
}

impl Components {
    /// Starts all the components, and waits until pods can be created in the default namespace.
    pub fn start(settings: Settings, credentials: &Credentials) -> Result<Self> {
        for (file, user, group) in [
            ("admin.conf", "admin", "system:masters"),
            ("manager.conf", "system:kube-controller-manager", "lab"),
            ("scheduler.conf", "system:kube-scheduler", "lab"),
        ] {
            let token = credentials.add_user(user, group)?;
            credentials.write_kubeconfig(&settings.dir.join(file), settings.api, &token)?;
        }
        let mut components =
            Self { admin: Kubectl::new(settings.dir.join("admin.conf")), settings, running: BTreeMap::new() };
        components.start_etcd()?;
        components.start_api()?;
        components.start_controllers()?;
        Ok(components)
    }

    pub fn admin(&self) -> &Kubectl {
        &self.admin
    }

    fn start_etcd(&mut self) -> Result<()> {
        let client = format!("http://127.0.0.1:{}", self.settings.etcd_port);
        let peer = format!("http://127.0.0.1:{}", self.settings.etcd_peer_port);
        // Without fsync, a build on the same disk cannot stall the cluster.
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --initial-cluster=default={peer}
             --listen-client-urls={client} --advertise-client-urls={client}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}"
        );
        self.spawn("etcd", &flags)
    }

    /// Starts the API server, or resumes it, and waits until it is ready.
    pub fn start_api(&mut self) -> Result<()> {
        if self.running.contains_key(API_SERVER) {
            self.signal_api(Signal::SIGCONT)?;
        } else {
            self.spawn(API_SERVER, &self.api_flags())?;
        }
        self.wait_until_answered("--raw=/readyz")
    }

    fn api_flags(&self) -> String {
        let (ip, port) = (self.settings.api.ip(), self.settings.api.port());
        let etcd_port = self.settings.etcd_port;
        // The kubernetes Service cannot point at loopback.
        let reconciler = if ip.is_loopback() { "none" } else { "lease" };
        // Tests without a kubelet bind an agent's token to its Node. A cluster needs no gate, because its
        // tokens are bound to pods.
        let gate =
            ip.is_loopback().then(|| kubernetes_version::gate_in_1_30("ServiceAccountTokenNodeBinding"));
        let gate = gate.unwrap_or_default();
        format!(
            "--etcd-servers=http://127.0.0.1:{etcd_port} --endpoint-reconciler-type={reconciler}
             --bind-address={ip} --advertise-address={ip} --secure-port={port}
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key
             --token-auth-file=tokens.csv --authorization-mode=Node,RBAC
             --enable-admission-plugins=NodeRestriction --allow-privileged
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=sa.key --service-account-signing-key-file=sa.key
             --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP {gate}"
        )
    }

    fn start_controllers(&mut self) -> Result<()> {
        let controllers = self.settings.controllers;
        let flags = format!(
            "--kubeconfig=manager.conf --secure-port=0 --leader-elect=false --controllers={controllers}
             --use-service-account-credentials --service-account-private-key-file=sa.key
             --root-ca-file=ca.crt --flex-volume-plugin-dir=flex"
        );
        self.spawn("kube-controller-manager", &flags)?;
        self.spawn("kube-scheduler", "--kubeconfig=scheduler.conf --secure-port=0 --leader-elect=false")?;
        self.wait_until_answered("serviceaccount/default")
    }

    pub fn stop_controllers(&mut self) -> Result<()> {
        ["kube-controller-manager", "kube-scheduler"].into_iter().try_for_each(|program| self.stop(program))
    }

    pub fn stop_api(&mut self) -> Result<()> {
        self.stop(API_SERVER)
    }

    fn stop(&mut self, program: &str) -> Result<()> {
        if let Some(mut child) = self.running.remove(program) {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    pub fn signal_api(&self, signal: Signal) -> Result<()> {
        let server = self.running.get(API_SERVER);
        let server = server.context("the API server is stopped: run `lab api start` first")?;
        Ok(kill(Pid::from_raw(server.id().try_into()?), signal)?)
    }

    fn spawn(&mut self, program: &'static str, flags: &str) -> Result<()> {
        let mut command = tool(program)?;
        command.args(flags.split_whitespace()).env_clear().current_dir(&self.settings.dir);
        if let Some(group) = self.settings.process_group {
            command.process_group(group.try_into()?);
        }
        let child = command.spawn_logged(&self.log_path(program))?;
        self.running.insert(program, child);
        Ok(())
    }

    fn log_path(&self, program: &str) -> PathBuf {
        self.settings.logs.join(format!("{program}.log"))
    }

    /// Waits until `kubectl get WHAT` succeeds. It fails at once if a component exits.
    fn wait_until_answered(&mut self, what: &str) -> Result<()> {
        // The wait ends with `Err(program)` if that component has exited.
        let outcome = wait_for(&format!("`kubectl get {what}`"), START_TIMEOUT, || {
            for (program, child) in &mut self.running {
                if child.try_wait()?.is_some() {
                    return Ok(Some(Err(*program)));
                }
            }
            self.admin.run(&["get", "--request-timeout=5s", what])?;
            Ok(Some(Ok(())))
        })?;
        if let Err(program) = outcome {
            self.running.remove(program);
            bail!("{program} exited:\n{}", tail(&self.log_path(program)));
        }
        Ok(())
    }
}

impl Drop for Components {
    fn drop(&mut self) {
        for child in self.running.values_mut() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
