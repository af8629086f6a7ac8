//! Creates a control plane's certificates, tokens and kubeconfigs.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::process::{CommandExt, append_to, tool};

pub(crate) struct Credentials {
    dir: PathBuf,
    ca_base64: String,
}

impl Credentials {
    /// Writes a CA, the API server's certificate and the service account key into `dir`.
    pub fn create(dir: &Path, api: Ipv4Addr) -> Result<Self> {
        let openssl = |args: &str| tool("openssl")?.args(args.split(' ')).current_dir(dir).run();
        let certificate = "req -config /dev/null -x509 -days 365 -nodes \
                           -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        openssl(&format!(
            "{certificate} -subj /CN=lab-ca -keyout ca.key -out ca.crt \
             -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"
        ))?;
        openssl(&format!(
            "{certificate} -subj /CN=apiserver -keyout apiserver.key -out apiserver.crt \
             -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
             -addext subjectAltName=IP:127.0.0.1,IP:{api},IP:10.96.0.1,DNS:kubernetes.default.svc"
        ))?;
        openssl("ecparam -name prime256v1 -genkey -noout -out sa.key")?;
        Ok(Self { dir: dir.to_owned(), ca_base64: openssl("base64 -A -in ca.crt")?.trim().to_owned() })
    }

    /// Adds a user, and returns its token. Call this before the API server starts, because the server
    /// reads the tokens only then.
    pub fn add_user(&self, user: &str, group: &str) -> Result<String> {
        let random = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        let token = random.trim();
        let mut tokens = append_to(&self.dir.join("tokens.csv"))?;
        writeln!(tokens, "{token},{user},{user},{group}")?;
        Ok(token.to_owned())
    }

    pub fn write_kubeconfig(&self, path: &Path, server: SocketAddrV4, token: &str) -> Result<()> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": self.ca_base64,
            }}],
            "users": [{"name": "lab", "user": {"token": token}}],
        });
        fs::write(path, format!("{config:#}\n"))?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o600))?)
    }
}
