//! Starts a privileged pod on each node, with the same mounts as the agent, and runs scripts in it.

use anyhow::Result;
use sbd_e2e::{Lab, Node, Output};

pub const CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: CLAIM}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared
  resources: {requests: {storage: 1Mi}}
";

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: NODE}
spec:
  nodeName: NODE
  containers:
    - name: probe
      image: lab.invalid/busybox:1
      command: [sh, -c, 'echo started; hostname >/tmp/index.html; httpd -f -p 8082 -h /tmp']
      securityContext: {privileged: true}
      volumeMounts:
        - {name: dev, mountPath: /host/dev}
        - {name: sysrq, mountPath: /host/sysrq}
        - {name: boot-id, mountPath: /host/boot_id}
        - {name: state, mountPath: /state}
        - {name: shared, mountPath: /shared}
  volumes:
    - {name: dev, hostPath: {path: /dev}}
    - {name: sysrq, hostPath: {path: /run/lab/hardware}}
    - {name: boot-id, hostPath: {path: /proc/sys/kernel/random/boot_id}}
    - {name: state, hostPath: {path: /run/probe, type: DirectoryOrCreate}}
    - {name: shared, persistentVolumeClaim: {claimName: probe}}
";

pub fn start(lab: &Lab) -> Result<()> {
    lab.kubectl().apply(&CLAIM.replace("CLAIM", "probe"))?;
    wait_until_bound(lab, "probe")?;
    lab.kubectl().apply(&Node::ALL.map(|node| POD.replace("NODE", node.name())).join("---"))?;
    lab.kubectl().run(&["wait", "--for=condition=Ready", "pods", "--all", "--timeout=90s"]).map(drop)
}

pub fn wait_until_bound(lab: &Lab, claim: &str) -> Result<()> {
    let bound = "--for=jsonpath={.status.phase}=Bound";
    lab.kubectl().run(&["wait", bound, "pvc", claim, "--timeout=90s"]).map(drop)
}

pub fn shell(lab: &Lab, node: Node, script: &str) -> Result<Output> {
    lab.kubectl().output(&["exec", node.name(), "--", "sh", "-ec", script], None)
}

pub fn run(lab: &Lab, node: Node, script: &str) -> Result<String> {
    Ok(shell(lab, node, script)?.success()?.trim().to_owned())
}
