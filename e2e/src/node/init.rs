//! PID 1 of a node, which boots the node and supervises its daemons. The lab does not use a real init system,
//! because those call reboot(2).

use std::io::stdin;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::sethostname;

use super::daemons::Daemon;
use super::{GUARDED, START_KUBELET, config, guards, images, root_filesystem};
use crate::paths::LabDir;
use crate::process::CommandExt;
use crate::{Node, network, wait_for};

pub fn run(dir: &LabDir, node: Node) -> Result<()> {
    ensure!(
        std::process::id() == 1,
        "a node's init must run in the node's own namespaces, or it would reconfigure this machine: use `lab up`"
    );
    // Wait for the line that the supervisor sends once it has connected the node's network.
    stdin().lines().next().context("the supervisor did not connect the node's network")??;
    root_filesystem::enter(dir, node)?;
    guards::check()?;
    sethostname(node.name())?;
    config::write(node)?;
    configure_network(node)?;
    fs::write(GUARDED, "")?;
    // The supervisor waits for this line.
    println!("booted");

    let mut containerd = Daemon::containerd();
    containerd.converge()?;
    wait_for("containerd", Duration::from_secs(120), || {
        Ok(Path::new("/run/containerd/containerd.sock").exists().then_some(()))
    })?;
    images::import()?;
    thread::spawn(keep_pod_logs);
    supervise([Daemon::kubelet(node), containerd, Daemon::proxy()])
}

fn configure_network(node: Node) -> Result<()> {
    let script = format!(
        "link set lo up
         address add {}/24 dev eth0
         link set eth0 up
         route add default via {}",
        network::address(node),
        network::ROUTER
    );
    Command::new("ip").args(["-batch", "-"]).capture(Some(&script))?.success()?;
    Ok(fs::write("/proc/sys/net/ipv4/ip_forward", "1")?)
}

/// Keeps the daemons running, reaps orphans, and starts or stops the kubelet when the supervisor says so. The
/// kubelet must be the first daemon.
fn supervise(mut daemons: [Daemon; 3]) -> Result<()> {
    let (sender, commands) = mpsc::channel();
    thread::spawn(move || stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    loop {
        while let Some(pid) = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().and_then(|status| status.pid()) {
            daemons.iter_mut().for_each(|daemon| daemon.note_exit(pid));
        }
        daemons.iter_mut().try_for_each(Daemon::converge)?;
        let [kubelet, ..] = &mut daemons;
        match commands.recv_timeout(Duration::from_millis(200)) {
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            command => kubelet.wanted = command? == START_KUBELET,
        }
    }
}

/// Hard-links every pod's log into /var/log/all-pods. The kubelet deletes the logs of deleted pods, and those
/// are often the logs that explain a failure.
fn keep_pod_logs() {
    let children = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    fs::create_dir_all("/var/log/all-pods").ok();
    loop {
        // Each log is /var/log/pods/POD/CONTAINER/FILE.
        for log in children("/var/log/pods".into()).flat_map(children).flat_map(children) {
            let name = log.to_string_lossy().trim_start_matches("/var/log/pods/").replace('/', "_");
            fs::hard_link(&log, Path::new("/var/log/all-pods").join(name)).ok();
        }
        thread::sleep(Duration::from_secs(1));
    }
}
