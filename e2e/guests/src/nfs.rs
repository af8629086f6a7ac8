//! Runs an NFS server in the kernel of a third guest, with a separate network link to each client.

use std::path::Path;

use anyhow::Result;
use sbd_e2e::wait_for;

use crate::image::Image;
use crate::{Guest, WAIT_LIMIT};

/// The QEMU id of a client's link to the server.
pub const NETWORK: &str = "nfs";
const CLIENTS: [usize; 2] = [0, 1];

/// Starts the server's guest, and waits until its clients can connect their links. [`serve`] starts NFS.
pub fn start_server(image: &Image, dir: &Path, logs: &Path) -> Result<Guest> {
    let links = CLIENTS.map(|client| link_arguments(&format!("to{client}"), client, End::Server));
    let hardware = [vec!["-machine".into(), "pc".into()], links.concat()].concat();
    let server = Guest::start("nfs", image, &hardware, dir, logs)?;
    wait_for("the NFS server's sockets", WAIT_LIMIT, || {
        Ok(CLIENTS.iter().all(|client| dir.join(socket(*client)).exists()).then_some(()))
    })?;
    Ok(server)
}

/// Waits for the server to boot, and exports a directory. NFS leases last the usual 90 s. The grace period is
/// ended early, because no client has anything to reclaim.
pub fn serve(server: &Guest) -> Result<()> {
    server.wait_for_boot()?;
    for client in CLIENTS {
        server
            .run(&format!("ip address add 10.1.{client}.1/24 dev eth{client}; ip link set eth{client} up"))?;
    }
    let script = "load nfsd
        mkdir -p /export /var/lib/nfs/v4recovery
        touch /etc/exports /var/lib/nfs/etab /var/lib/nfs/rmtab
        mount -t tmpfs export /export
        mount -t nfsd nfsd /proc/fs/nfsd
        exportfs -o rw,sync,fsid=0,no_root_squash,no_subtree_check 10.1.0.0/16:/export
        rpc.mountd --foreground --no-nfs-version 3 >/dev/console 2>&1 &
        rpc.nfsd --no-nfs-version 3 --no-udp --port 2049 4
        echo Y >/proc/fs/nfsd/v4_end_grace";
    server.run(script).map(drop)
}

/// Returns the QEMU arguments that connect a client to the server.
pub fn client_hardware(client: usize) -> Vec<String> {
    link_arguments(NETWORK, client, End::Client)
}

/// Returns a script that mounts the export on `path`, as a hard mount with the default caching.
pub fn mount_script(client: usize, path: &str) -> String {
    let (server, own) = (format!("10.1.{client}.1"), format!("10.1.{client}.2"));
    format!(
        "ip address add {own}/24 dev eth1; ip link set eth1 up
         load nfsv4
         mkdir -p {path}
         mount -t nfs4 -o vers=4.2,addr={server},clientaddr={own} {server}:/ {path}"
    )
}

fn socket(client: usize) -> String {
    format!("nfs-{client}.socket")
}

#[derive(PartialEq)]
enum End {
    Server,
    Client,
}

/// Returns the QEMU arguments for one end of the link between the server and a client.
fn link_arguments(id: &str, client: usize, end: End) -> Vec<String> {
    let is_server = end == End::Server;
    let (socket, server) = (socket(client), if is_server { "on" } else { "off" });
    let mac = format!("52:54:00:01:0{client}:0{}", u8::from(is_server));
    let arguments = format!(
        "-netdev stream,id={id},server={server},addr.type=unix,addr.path={socket} \
         -device virtio-net-pci,netdev={id},mac={mac},romfile="
    );
    arguments.split(' ').map(String::from).collect()
}
