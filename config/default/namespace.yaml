apiVersion: v1
kind: Namespace
metadata:
  name: sbd-system
  labels:
    # The agents open each node's watchdog.
    pod-security.kubernetes.io/enforce: privileged
