//! Runs a real etcd cluster with mutual TLS, for the tests of member removal. Each member has its own
//! loopback address.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{CommandExt, tool};
use crate::{paths, wait_for};

const WAIT_LIMIT: Duration = Duration::from_secs(60);

struct Member {
    client_url: String,
    peer_url: String,
    /// `None` while the member is not running.
    process: Option<Child>,
}

/// An etcd cluster that is separate from the control plane's. Its members are killed when it is dropped, or
/// when the thread that started them ends.
pub struct EtcdCluster {
    dir: TempDir,
    members: BTreeMap<String, Member>,
}

impl EtcdCluster {
    /// Starts one member for each name, at the addresses 127.0.1.1, 127.0.1.2 and so on.
    pub fn start(names: &[&str]) -> Result<Self> {
        let mut cluster = Self { dir: tempfile::tempdir()?, members: BTreeMap::new() };
        let openssl = |args: &str| tool("openssl")?.args(args.split(' ')).current_dir(&cluster.dir).run();
        let request =
            "req -config /dev/null -x509 -days 365 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let addresses: Vec<_> =
            (0..10).map(|host| format!("IP:127.0.1.{host}")).chain(["IP:127.0.0.1".into()]).collect();
        for (ca, leaf) in [("ca", "tls"), ("other-ca", "other")] {
            openssl(&format!(
                "{request} -subj /CN={ca} -keyout {ca}.key -out {ca}.crt -addext basicConstraints=critical,CA:TRUE"
            ))?;
            openssl(&format!(
                "{request} -subj /CN={leaf} -keyout {leaf}.key -out {leaf}.crt -CA {ca}.crt -CAkey {ca}.key \
                 -addext basicConstraints=critical,CA:FALSE -addext subjectAltName={}",
                addresses.join(",")
            ))?;
        }
        names.iter().try_for_each(|name| cluster.assign_urls(name))?;
        names.iter().try_for_each(|name| cluster.launch(name, "new"))?;
        wait_for("etcd to start", WAIT_LIMIT, || cluster.etcdctl(&["endpoint", "health"]).map(Some))?;
        Ok(cluster)
    }

    /// Returns the path of a file in the cluster's directory. The members trust `ca.crt`, which signed
    /// `tls.crt` for `tls.key`. They do not trust `other-ca.crt`, which signed `other.crt` for `other.key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn endpoints(&self) -> Vec<&str> {
        self.members.values().map(|member| member.client_url.as_str()).collect()
    }

    /// Chooses the address and the ports of a new member.
    fn assign_urls(&mut self, name: &str) -> Result<()> {
        let bind = || TcpListener::bind((format!("127.0.1.{}", self.members.len() + 1), 0));
        let (client, peer) = (bind()?, bind()?);
        let [client_url, peer_url] =
            [client.local_addr()?, peer.local_addr()?].map(|address| format!("https://{address}"));
        self.members.insert(name.into(), Member { client_url, peer_url, process: None });
        Ok(())
    }

    /// Adds a member to the cluster, without starting its process.
    pub fn add(&mut self, name: &str, is_learner: bool) -> Result<()> {
        self.assign_urls(name)?;
        // An earlier member with this name may have left its data directory.
        std::fs::remove_dir_all(self.file(name)).ok();
        let (peer, learner) =
            (format!("--peer-urls={}", self.members[name].peer_url), format!("--learner={is_learner}"));
        // etcd refuses a new member until the existing ones have been connected for a while.
        wait_for("etcd to accept a new member", WAIT_LIMIT, || {
            self.etcdctl(&["member", "add", name, &peer, &learner]).map(|_| Some(()))
        })
    }

    /// Starts the process of a member that was added or killed.
    pub fn start_member(&mut self, name: &str) -> Result<()> {
        self.launch(name, "existing")
    }

    /// Starts a member's process. `cluster_state` is `new` to found the cluster, or `existing` to join it.
    fn launch(&mut self, name: &str, cluster_state: &str) -> Result<()> {
        let peers: Vec<_> =
            self.members.iter().map(|(name, member)| format!("{name}={}", member.peer_url)).collect();
        let member = self.members.get_mut(name).context("no such member")?;
        let (client, peer) = (&member.client_url, &member.peer_url);
        let flags = format!(
            "--name={name} --data-dir={name} --initial-cluster={} --initial-cluster-state={cluster_state} --unsafe-no-fsync \
             --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --client-cert-auth --trusted-ca-file=ca.crt --cert-file=tls.crt --key-file=tls.key --enable-grpc-gateway=false \
             --peer-client-cert-auth --peer-trusted-ca-file=ca.crt --peer-cert-file=tls.crt --peer-key-file=tls.key",
            peers.join(",")
        );
        let mut etcd = tool("setpriv")?;
        etcd.arg("--pdeathsig=KILL").arg(paths::tool("etcd")?).args(flags.split(' ')).current_dir(&self.dir);
        member.process =
            Some(etcd.spawn_logged(&self.dir.path().join(Path::new(name).with_extension("log")))?);
        Ok(())
    }

    pub fn kill(&mut self, name: &str) -> Result<()> {
        let mut process = self
            .members
            .get_mut(name)
            .and_then(|member| member.process.take())
            .context("that etcd member is not running")?;
        process.kill()?;
        Ok(process.wait().map(drop)?)
    }

    /// Runs etcdctl against the members that are running.
    fn etcdctl(&self, words: &[&str]) -> Result<String> {
        let running: Vec<_> = self
            .members
            .values()
            .filter(|member| member.process.is_some())
            .map(|member| &*member.client_url)
            .collect();
        let access =
            ["--cacert=ca.crt", "--cert=tls.crt", "--key=tls.key", "--endpoints", &running.join(",")];
        tool("etcdctl")?.args(access).args(words).current_dir(&self.dir).run()
    }

    /// Returns the sorted names of the members, as etcd lists them. This works without a quorum. A member
    /// that has never started has an empty name.
    pub fn member_names(&self) -> Result<Vec<String>> {
        // Old releases of etcdctl have no `--consistency` flag, and always answer without a quorum.
        let list_members = || {
            self.etcdctl(&["member", "list", "-w", "json", "--consistency=s"])
                .or_else(|_| self.etcdctl(&["member", "list", "-w", "json"]))
        };
        // etcdctl gives up after 5 s, so retry. A removal is permanent, so a late answer cannot hide one.
        let list = wait_for("etcd to list its members", WAIT_LIMIT, || list_members().map(Some))?;
        let list: Value = serde_json::from_str(&list)?;
        let members = list["members"].as_array().context("no members")?;
        let mut names: Vec<_> =
            members.iter().map(|member| member["name"].as_str().unwrap_or_default().to_owned()).collect();
        names.sort();
        Ok(names)
    }
}

impl Drop for EtcdCluster {
    fn drop(&mut self) {
        let names: Vec<_> = self.members.keys().cloned().collect();
        names.iter().for_each(|name| drop(self.kill(name)));
    }
}
