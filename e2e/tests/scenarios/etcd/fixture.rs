//! The fixture of the etcd scenarios: a control plane, the operator, a separate etcd cluster for the operator
//! to manage, and a fake machine inventory.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use sbd_e2e::product::{self, API_VERSION, NAMESPACE};
use sbd_e2e::{ControlPlane, EtcdCluster, Kubectl, condition, holds_for, paths, wait_for};
use serde_json::{Value, json};

use crate::support::WAIT_LIMIT;

/// The `gracePeriod` of the EtcdMembership.
pub const GRACE: Duration = Duration::from_secs(5);

pub struct Fixture {
    pub etcd: EtcdCluster,
    /// The command that starts the operator, and its running process.
    operator: (Command, Child),
    control_plane: ControlPlane,
}

impl Fixture {
    /// Starts everything, and applies an EtcdMembership with `spec`. Each member is named `NAME-0a1b2c3d` as
    /// in k3s, or `NAME` as in kubeadm, and gets a Node called `NAME`.
    pub fn start(members: &[&str], mut spec: Value) -> Result<Self> {
        let control_plane = ControlPlane::without_node_monitor()?;
        let mut command =
            product::prepare_local_operator(&control_plane, &paths::shipped_binary("sbd-operator"))?;
        let child =
            command.stdout(std::fs::File::create(control_plane.dir().join("operator.log"))?).spawn()?;
        let fixture = Self { etcd: EtcdCluster::start(members)?, operator: (command, child), control_plane };
        members.iter().try_for_each(|name| fixture.add_node(name.trim_end_matches("-0a1b2c3d")))?;
        fixture.set_secret("ca", "tls")?;
        (spec["endpoints"], spec["gracePeriod"]) =
            (json!(fixture.etcd.endpoints()), sbd_api::format_duration(GRACE).into());
        let metadata = json!({"name": "etcd", "namespace": NAMESPACE});
        fixture.kubectl().apply(
            &json!({"apiVersion": API_VERSION, "kind": "EtcdMembership", "metadata": metadata, "spec": spec})
                .to_string(),
        )?;
        fixture.wait_until_ready_is("NoStaleMember")?;
        Ok(fixture)
    }

    pub fn kubectl(&self) -> &Kubectl {
        self.control_plane.kubectl()
    }

    pub fn add_node(&self, name: &str) -> Result<()> {
        let metadata = json!({"name": name, "labels": {"node-role.kubernetes.io/control-plane": ""}});
        let boot = sbd_protocol::BootId::from_u128(1);
        let status =
            json!({"nodeInfo": {"bootID": boot}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.kubectl().apply(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}).to_string(),
        )
    }

    pub fn delete_node(&self, name: &str) -> Result<()> {
        self.kubectl().run(&["delete", "node", name]).map(drop)
    }

    /// Gives the operator the CA `ca` and the client certificate `leaf`, by their names in
    /// [`EtcdCluster::file`].
    pub fn set_secret(&self, ca: &str, leaf: &str) -> Result<()> {
        let read = |name: String| std::fs::read_to_string(self.etcd.file(&name));
        let data = json!({"ca.crt": read(format!("{ca}.crt"))?, "tls.crt": read(format!("{leaf}.crt"))?, "tls.key": read(format!("{leaf}.key"))?});
        let metadata = json!({"name": "sbd-etcd", "namespace": NAMESPACE});
        self.kubectl().apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
                .to_string(),
        )
    }

    pub fn reconfigure(&self, spec: Value) -> Result<()> {
        self.kubectl().merge("etcdmembership/etcd", json!({"spec": spec}))
    }

    pub fn kill_operator(&mut self) -> Result<()> {
        self.operator.1.kill()?;
        Ok(self.operator.1.wait().map(drop)?)
    }

    pub fn start_operator(&mut self) -> Result<()> {
        self.operator.1 = self.operator.0.spawn()?;
        Ok(())
    }

    /// Waits until the EtcdMembership's status is up to date and the object satisfies `predicate`.
    pub fn wait_until(&self, predicate: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for("the EtcdMembership", WAIT_LIMIT, || {
            let membership = self
                .kubectl()
                .read(&format!("/apis/{API_VERSION}/namespaces/{NAMESPACE}/etcdmemberships/etcd"))?;
            ensure!(
                membership["status"]["observedGeneration"] == membership["metadata"]["generation"]
                    && predicate(&membership),
                "{}",
                membership["status"]
            );
            Ok(Some(membership))
        })
    }

    /// Waits until the Ready condition has this reason, and returns its message.
    pub fn wait_until_ready_is(&self, reason: &str) -> Result<String> {
        let membership = self
            .wait_until(|membership| condition(membership, "Ready")["reason"] == reason)
            .context(reason.to_owned())?;
        Ok(condition(&membership, "Ready")["message"].to_string())
    }

    /// Waits until the status says why the member is kept. Then it checks that no member is removed, for
    /// longer than a removal would take.
    pub fn ensure_member_is_kept(&self, name: &str, reason: &str, words: &str) -> Result<()> {
        let is_expected = |member: &Value| {
            member["name"] == name
                && member["reason"] == reason
                && member["message"].to_string().contains(words)
        };
        self.wait_until(|membership| {
            membership["status"]["members"].as_array().is_some_and(|all| all.iter().any(is_expected))
        })
        .context(format!("{name}: {reason}, {words}"))?;
        self.nothing_is_removed()
    }

    pub fn nothing_is_removed(&self) -> Result<()> {
        let before = self.etcd.member_names()?;
        holds_for("nothing is removed", 2 * GRACE, || {
            ensure!(self.etcd.member_names()? == before);
            Ok(())
        })
    }

    /// Waits until etcd has at most `count` members, and returns their names.
    pub fn wait_for_members(&self, count: usize) -> Result<Vec<String>> {
        wait_for("a removal", WAIT_LIMIT, || {
            Ok(Some(self.etcd.member_names()?).filter(|names| names.len() <= count))
        })
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.kill_operator().ok();
    }
}

/// An HTTP server that answers every request with the status code and the body that it was last given.
pub struct Inventory {
    pub url: String,
    answer: Arc<Mutex<(u16, Value)>>,
}

impl Inventory {
    pub fn start(machines: Value) -> Result<Self> {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(Mutex::new((200, machines))));
        let inventory =
            Self { url: format!("http://{}/machines", listener.local_addr()?), answer: answer.clone() };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let (status, body) = answer.lock().clone();
                write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").ok();
            }
        });
        Ok(inventory)
    }

    pub fn answer(&self, status: u16, body: Value) {
        *self.answer.lock() = (status, body);
    }
}
