# Uses only power fencing. If you add sharedStorageClass, the power is turned off only when SBD cannot
# prove a node dead.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  powerFencing:
    agent: fence_ipmilan
    image: registry.example/fence-agents:12
    secretName: bmc # This Secret has the keys username and password
    parameters: {lanplus: "true"}
    nodes:
      worker-1: {parameters: {ip: 192.0.2.11}}
      worker-2: {parameters: {ip: 192.0.2.12}}
    powerOn: true
  automaticRemediation:
    unhealthyConditions:
      - {type: Ready, status: Unknown, duration: 10s}
