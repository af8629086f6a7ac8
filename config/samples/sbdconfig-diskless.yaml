# Uses the watchdog without shared storage. A node resets when it has reached neither the API nor most of its peers
# for 30 s. The peers need UDP port 8082 open between the nodes: without it, an API outage of 30 s resets every node.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  diskless: true
  peerWitness: true
  sbdTimeoutSeconds: 30
