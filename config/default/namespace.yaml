apiVersion: v1
kind: Namespace
metadata:
  name: sbd-system
  labels:
    # The agents are privileged, because they open each node's watchdog device.
    pod-security.kubernetes.io/enforce: privileged
