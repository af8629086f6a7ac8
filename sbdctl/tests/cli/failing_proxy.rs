//! A proxy on loopback that passes reads on to the test's API server, and makes some of them fail.

use crate::test_cluster::TestCluster;
use anyhow::{Context, Result};
use sbd_e2e::Kubectl;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread;

#[derive(Clone, Copy)]
pub enum Failure {
    ServerError,
    Disconnect,
}

pub struct FailingProxy {
    pub kubeconfig: PathBuf,
}

impl FailingProxy {
    /// A read fails if its path contains one of `failing`. The proxy runs until the tests end.
    pub fn start(cluster: &TestCluster, failing: &'static [&str], failure: Failure) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let kubeconfig = cluster.plane.dir().join(format!("proxy-{}.conf", address.port()));
        let text = format!(
            "clusters: [{{name: a, cluster: {{server: 'http://{address}'}}}}]\ncontexts: [{{name: a, context: {{cluster: a}}}}]\ncurrent-context: a"
        );
        std::fs::write(&kubeconfig, text)?;
        let admin = Kubectl::new(cluster.plane.kubeconfig());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                answer(&stream, &admin, failing, failure).ok();
            }
        });
        Ok(Self { kubeconfig })
    }
}

fn answer(mut stream: &TcpStream, admin: &Kubectl, failing: &[&str], failure: Failure) -> Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).context("the request has no path")?;
    let (status, body) = match failure {
        _ if !failing.iter().any(|part| path.contains(part)) => {
            ("200 OK", admin.run(&["get", "--raw", path])?)
        }
        Failure::ServerError => ("500 Internal Server Error", "etcd is unavailable".into()),
        Failure::Disconnect => return Ok(()),
    };
    Ok(write!(
        stream,
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?)
}
