//! Runs IPMI and Redfish BMC simulators on the lab's network, and connects them to the nodes' power. The
//! power fencing scenarios point real fence agents at them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::cgroup::Cgroup;
use crate::network::ROUTER;
use crate::paths::{self, LabDir};
use crate::process::CommandExt;
use crate::{Cluster, Fault, Node, Power};

/// The address of all the BMCs. The API server has the same address.
pub const ADDRESS: Ipv4Addr = ROUTER;
pub const USER: &str = "admin";
pub const PASSWORD: &str = "c0rrect-h0rse";
pub const REDFISH_PORT: u16 = 8443;

/// The port on which [`redfish_hook`] listens, on the lab's own loopback.
const HOOK_PORT: u16 = 9999;

pub fn ipmi_port(node: Node) -> u16 {
    6230 + u16::from(node.number())
}

/// Returns the UUID of the node's "system", which is Redfish's word for a machine.
fn system_uuid(node: Node) -> String {
    format!("00000000-0000-4000-8000-00000000000{}", node.number())
}

pub fn systems_uri(node: Node) -> String {
    format!("/redfish/v1/Systems/{}", system_uuid(node))
}

/// Starts a program in the background on the lab's network, with its output in `bmc.log`.
fn start_in_background(cluster: &Cluster, command_line: &[String]) -> Result<()> {
    let mut child =
        cluster.exec_on_lab_network(command_line)?.spawn_logged(&cluster.dir.logs().join("bmc.log"))?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// Returns the program and the arguments that run one of the lab's hidden commands.
fn hidden_command_line(dir: &LabDir, command: &str) -> Vec<String> {
    let words =
        [dir.program().into_os_string()].into_iter().chain(dir.hidden_command(command).map(Into::into));
    words.map(|word| word.to_string_lossy().into()).collect()
}

/// Starts OpenIPMI's `ipmi_sim` for each node.
pub fn start_ipmi(cluster: &Cluster) -> Result<()> {
    let root = paths::peer_tool("fence-agents")?;
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    for node in Node::ALL {
        let dir = cluster.dir.join(format!("bmc/{node}"));
        fs::create_dir_all(&dir)?;
        let (port, chassis) = (ipmi_port(node), hidden_command_line(&cluster.dir, "chassis").join("' '"));
        let config = format!(
            "name \"{node}\"
             set_working_mc 0x20
             startlan 1
               addr {ADDRESS} {port}
               priv_limit admin
               allowed_auths_admin md5
               guid a123456789abcdefa123456789abcdef
             endlan
             chassis_control \"'{chassis}' {node}\"
             user 2 true \"{USER}\" \"{PASSWORD}\" admin 10 md5
             "
        );
        fs::write(dir.join("lan.conf"), config)?;
        // These commands create and enable the management controller, at the standard IPMI address 0x20.
        let commands =
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n";
        fs::write(dir.join("commands"), commands)?;
        let (root, dir) = (root.display(), dir.display());
        start_in_background(
            cluster,
            &[
                "env".into(),
                format!("LD_LIBRARY_PATH={}", libraries.display()),
                format!("{root}/usr/bin/ipmi_sim"),
                format!("--config-file={dir}/lan.conf"),
                format!("--command-file={dir}/commands"),
                format!("--state-dir={dir}"),
                "--nostdio".into(),
            ],
        )?;
    }
    Ok(())
}

/// Reads or switches a node's power. `ipmi_sim` runs this as its `chassis_control` program.
pub(crate) fn chassis_control(dir: &LabDir, node: Node, words: &[String]) -> Result<()> {
    let cluster = Cluster::at(dir.path())?;
    match &*words.join(" ") {
        "get power" => {
            let is_on =
                Cgroup::of_lab(dir)?.child(node.name()).processes().is_ok_and(|pids| !pids.is_empty());
            println!("power:{}", u8::from(is_on));
            Ok(())
        }
        "set power 0" => cluster.power_off(node),
        "set power 1" => cluster.power_on(node),
        other => bail!("the IPMI simulator sent the unsupported chassis command `{other}`"),
    }
}

/// Starts the Redfish emulator of sushy-tools, with one system for each node.
pub fn start_redfish(cluster: &Cluster) -> Result<()> {
    let (dir, keys) = (cluster.dir.join("bmc/redfish"), cluster.dir.control_plane());
    fs::create_dir_all(&dir)?;
    let systems = Node::ALL.map(|node| json!({"uuid": system_uuid(node), "name": node.name(), "power_state": "On", "external_notifier": 1}));
    let settings = [
        ("SUSHY_EMULATOR_LISTEN_IP", json!(ADDRESS)),
        ("SUSHY_EMULATOR_LISTEN_PORT", json!(REDFISH_PORT)),
        ("SUSHY_EMULATOR_SSL_CERT", json!(keys.join("apiserver.crt"))),
        ("SUSHY_EMULATOR_SSL_KEY", json!(keys.join("apiserver.key"))),
        ("SUSHY_EMULATOR_STATE_DIR", json!(dir)),
        ("SUSHY_EMULATOR_FAKE_SYSTEMS", json!(systems)),
        ("EXTERNAL_NOTIFICATION_URL", json!(format!("http://127.0.0.1:{HOOK_PORT}"))),
    ];
    fs::write(dir.join("config"), settings.map(|(key, value)| format!("{key} = {value}\n")).concat())?;
    start_in_background(cluster, &hidden_command_line(&cluster.dir, "redfish-hook"))?;
    let emulator = paths::peer_tool("sushy/bin/sushy-emulator")?.display().to_string();
    start_in_background(
        cluster,
        &[emulator, "--fake".into(), format!("--config={}", dir.join("config").display())],
    )
}

/// Serves the Redfish emulator's notifications, and switches a node's power to match each one. The emulator
/// notifies this hook of a change before it reports the change to any client.
pub(crate) fn redfish_hook(dir: &LabDir) -> Result<()> {
    let cluster = Cluster::at(dir.path())?;
    for stream in TcpListener::bind((Ipv4Addr::LOCALHOST, HOOK_PORT))?.incoming() {
        let mut stream = BufReader::new(stream?);
        let headers: Vec<_> =
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = headers
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "))
            .context("the Redfish notification has no Content-Length")?;
        let system: Value = serde_json::from_reader(stream.by_ref().take(length.parse()?))?;
        let node = system["name"].as_str().context("the Redfish notification names no system")?.parse()?;
        // While a change is pending, `power_state` is still the old state.
        if system["pending_power"].is_null() {
            let state = if system["power_state"] == "On" { Power::On } else { Power::Off };
            cluster.inject(Fault::Power { state, node })?;
        }
        stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")?;
    }
    Ok(())
}
