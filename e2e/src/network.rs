//! Sets up the lab's network: one bridge that joins the nodes to the control plane, which is also their
//! router. No route leads out of the lab.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result};
use nix::unistd::Pid;

use crate::Node;
use crate::process::{CommandExt, tool};

pub const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub const API: SocketAddrV4 = SocketAddrV4::new(ROUTER, 6443);
/// The addresses of all the pods.
pub const CLUSTER_CIDR: &str = "10.244.0.0/16";

pub fn address(node: Node) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, 10 + node.number())
}

pub fn pod_cidr(node: Node) -> String {
    format!("10.244.{}.0/24", node.number())
}

/// Creates the bridge, the routes to the pods, and an empty nftables chain for each node, which
/// [`set_api_cut`] fills.
pub fn create() -> Result<()> {
    let routes = Node::ALL.map(|node| format!("route add {} via {}\n", pod_cidr(node), address(node)));
    ip(&format!(
        "link set lo up
         link add br0 address 02:00:00:00:00:01 type bridge
         address add {ROUTER}/24 dev br0
         link set br0 up
         {}",
        routes.concat()
    ))
    .context("the lab needs the kernel's bridge driver")?;
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    let chains = Node::ALL.map(|node| format!("chain {node} {{ }}\n"));
    nft(&format!(
        "table ip lab {{
           {}
           chain input {{ type filter hook input priority 0; jump n1; jump n2; jump n3; }}
           chain output {{ type filter hook output priority 0; jump n1; jump n2; jump n3; }}
         }}",
        chains.concat()
    ))
    .context("the lab needs the kernel's nf_tables")
}

/// Gives the network namespace of the process `init` an `eth0` that is connected to the bridge.
pub fn connect_node(node: Node, init: Pid) -> Result<()> {
    ip(&format!(
        "link add {node} type veth peer name eth0 address 02:00:00:00:00:1{} netns {init}
         link set {node} master br0 up",
        node.number()
    ))
    .context("the lab needs the kernel's veth driver")
}

pub fn disconnect_node(node: Node) -> Result<()> {
    ip(&format!("link delete {node}"))
}

/// Starts or stops dropping packets between the API server's port and a node or its pods.
pub fn set_api_cut(node: Node, cut: bool) -> Result<()> {
    let (addresses, port) = (format!("{{ {}, {} }}", address(node), pod_cidr(node)), API.port());
    let mut script = format!("flush chain ip lab {node}\n");
    if cut {
        script += &format!("add rule ip lab {node} ip saddr {addresses} tcp dport {port} drop\n");
        script += &format!("add rule ip lab {node} ip daddr {addresses} tcp sport {port} drop\n");
    }
    nft(&script)
}

/// Starts or stops dropping UDP between a node and the other nodes, as a firewall would.
pub fn set_peer_cut(node: Node, cut: bool) -> Result<()> {
    let mut script = format!(
        "table bridge lab {{ chain {node} {{ type filter hook forward priority 0; }}; }}
         flush chain bridge lab {node}\n"
    );
    if cut {
        script += &format!("add rule bridge lab {node} iifname {node} ip protocol udp drop\n");
        script += &format!("add rule bridge lab {node} oifname {node} ip protocol udp drop\n");
    }
    nft(&script).context("cutting a node from its peers needs the kernel's nf_tables for bridges")
}

fn ip(script: &str) -> Result<()> {
    tool("ip")?.args(["-batch", "-"]).capture(Some(script))?.success().map(drop)
}

fn nft(script: &str) -> Result<()> {
    tool("nft")?.args(["-f", "-"]).capture(Some(script))?.success().map(drop)
}
