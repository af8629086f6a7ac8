//! The supervisor, which is PID 1 of a lab. It runs the control plane and the nodes' emulated hardware, and
//! injects the faults that clients ask for.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{io, thread};

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::host_daemon::give_to_owner;
use super::machine::{Machine, SharedState};
use super::supervisor_socket::{self, Reply, Request};
use super::{api_port_forward, images, provisioner};
use crate::cgroup::Cgroup;
use crate::control_plane::{Components, Credentials, Settings};
use crate::paths::LabDir;
use crate::{ApiAction, Fault, Node, Nodes, Power, StorageMode, Witness, network, unix_time};

struct Supervisor {
    control_plane: Mutex<Components>,
    shared: Arc<SharedState>,
    machines: [Arc<Machine>; 3],
}

pub fn run(dir: &LabDir) -> Result<()> {
    ensure!(
        std::process::id() == 1,
        "the supervisor must run in the lab's own namespaces, or it would reconfigure this machine: use `lab up`"
    );
    // The host daemon passes a listener on the host's loopback as standard input.
    let outside = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let supervisor = &Supervisor::start(dir, outside.local_addr()?)?;
    let kubectl = supervisor.control_plane.lock().admin().clone();
    provisioner::create_classes(&kubectl)?;
    let socket = supervisor_socket::listen(dir)?;
    give_to_owner(dir, &dir.join(supervisor_socket::SOCKET))?;
    thread::scope(|scope| {
        scope.spawn(|| api_port_forward::serve(&outside));
        scope.spawn(|| provisioner::serve(dir, &kubectl));
        for stream in socket.incoming().flatten() {
            scope.spawn(move || supervisor.answer(&stream));
        }
    });
    Ok(())
}

impl Supervisor {
    /// Starts the network, the control plane and the nodes. `outside` is the address at which the host
    /// reaches the API server.
    fn start(dir: &LabDir, outside: SocketAddr) -> Result<Self> {
        let cgroup = Cgroup::of_lab(dir)?;
        let own_cgroup = cgroup.child("control-plane");
        own_cgroup.create()?;
        own_cgroup.join()?;
        for path in [dir.control_plane(), dir.volumes(), dir.block_devices(), dir.activity_log()] {
            fs::create_dir(path)?;
        }
        fs::set_permissions(dir.activity_log(), Permissions::from_mode(0o777))?;
        network::create()?;
        images::write_all(&dir.images())?;
        let credentials = Credentials::create(&dir.control_plane(), network::ROUTER)?;
        write_kubeconfigs(dir, &credentials, outside)?;
        let settings = Settings {
            dir: dir.control_plane(),
            logs: dir.logs(),
            api: network::API,
            etcd_port: 2379,
            etcd_peer_port: 2380,
            process_group: None,
            controllers: "*",
        };
        let control_plane = Mutex::new(Components::start(settings, &credentials)?);
        let shared = Arc::new(SharedState::new(dir.clone(), cgroup));
        let machines = Node::ALL.map(|node| Machine::new(node, shared.clone()));
        machines.iter().try_for_each(Machine::power_on)?;
        Ok(Self { control_plane, shared, machines })
    }

    /// Serves one client's request.
    fn answer(&self, stream: &UnixStream) -> Result<()> {
        let outcome = match supervisor_socket::receive(stream)? {
            Request::Inject(fault) => self.inject(fault),
            Request::Status => Ok(()),
        };
        let reply: Reply = outcome.map(|()| self.shared.resets()).map_err(|error| format!("{error:#}"));
        supervisor_socket::send(stream, &reply)
    }

    fn inject(&self, fault: Fault) -> Result<()> {
        eprintln!("{:.3} {fault:?}", unix_time());
        match fault {
            Fault::Power { state: Power::Off, node } => self.machine(node).power_off(),
            Fault::Power { state: Power::On, node } => self.machine(node).power_on(),
            Fault::Freeze { node } => self.machine(node).set_frozen(true),
            Fault::Thaw { node } => self.machine(node).set_frozen(false),
            Fault::Cut { nodes, witness: Witness::Api } => set_api_cut(nodes, true),
            Fault::Heal { nodes, witness: Witness::Api } => set_api_cut(nodes, false),
            Fault::Cut { nodes, witness: Witness::Storage } => self.set_storage(nodes, StorageMode::Hang),
            Fault::Heal { nodes, witness: Witness::Storage } => self.set_storage(nodes, StorageMode::Ok),
            Fault::Cut { nodes, witness: Witness::Peers } => set_peer_cut(nodes, true),
            Fault::Heal { nodes, witness: Witness::Peers } => set_peer_cut(nodes, false),
            Fault::Storage { nodes, mode } => self.set_storage(nodes, mode),
            Fault::BootDelay { node, seconds } => self.machine(node).set_boot_delay(seconds),
            Fault::Api { action: ApiAction::Stop } => self.control_plane.lock().stop_api(),
            Fault::Api { action: ApiAction::Start } => self.control_plane.lock().start_api(),
            Fault::Api { action: ApiAction::Hang } => self.control_plane.lock().signal_api(Signal::SIGSTOP),
            Fault::Kubelet { action, node } => self.machine(node).control_kubelet(action),
            Fault::Watchdog { node, mode } => self.machine(node).set_watchdog(mode),
        }
    }

    fn machine(&self, node: Node) -> &Arc<Machine> {
        &self.machines[usize::from(node.number() - 1)]
    }

    fn set_storage(&self, nodes: Nodes, mode: StorageMode) -> Result<()> {
        nodes.to_vec().into_iter().try_for_each(|node| self.machine(node).set_storage(mode))
    }
}

fn set_api_cut(nodes: Nodes, cut: bool) -> Result<()> {
    nodes.to_vec().into_iter().try_for_each(|node| network::set_api_cut(node, cut))
}

fn set_peer_cut(nodes: Nodes, cut: bool) -> Result<()> {
    nodes.to_vec().into_iter().try_for_each(|node| network::set_peer_cut(node, cut))
}

/// Writes the kubeconfigs of the administrator on the host, and of each kubelet and kube-proxy.
fn write_kubeconfigs(dir: &LabDir, credentials: &Credentials, outside: SocketAddr) -> Result<()> {
    let SocketAddr::V4(outside) = outside else { bail!("{outside} is not an IPv4 address") };
    let admin = credentials.add_user("lab", "system:masters")?;
    credentials.write_kubeconfig(&dir.kubeconfig(), outside, &admin)?;
    give_to_owner(dir, &dir.kubeconfig())?;
    let proxy = credentials.add_user("system:kube-proxy", "lab")?;
    for node in Node::ALL {
        let config = dir.node(node, "kubernetes");
        fs::create_dir_all(&config)?;
        let kubelet = credentials.add_user(&format!("system:node:{node}"), "system:nodes")?;
        credentials.write_kubeconfig(&config.join("kubelet.conf"), network::API, &kubelet)?;
        credentials.write_kubeconfig(&config.join("proxy.conf"), network::API, &proxy)?;
    }
    Ok(())
}
