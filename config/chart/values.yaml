# One image holds the operator, the agent and sbdctl. Build and push it with `make push`.
image:
  repository: sbd-operator
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the operator and the agents, as in a pod: [{name: regcred}].
imagePullSecrets: []

# The spec of an SBDConfig named `default`, such as {sharedStorageClass: cephfs}. If empty, none is made.
config: {}

operator:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 48Mi}
  # These two are added to the built-in ones.
  nodeSelector: {}
  tolerations: []

# Agents tolerate every taint, and have no limits: a throttled or killed agent resets its node.
agent:
  resources:
    requests: {cpu: 10m, memory: 20Mi}
  # Where sysrq-trigger is on the nodes. If empty, only their watchdogs reset them.
  sysrqPath: /proc/sysrq-trigger

podSecurity:
  # The agents need a namespace that allows privileged pods, and Helm cannot label the release's own.
  # Name another here, and the chart creates it, labels it and installs into it.
  createNamespace: ""

openshift:
  # Lets the agents use the privileged SCC, and leaves the operator's user to OpenShift.
  # `auto` does so if the cluster has SCCs.
  enabled: auto

monitoring:
  # For the operator. This and the next two need the Prometheus Operator.
  serviceMonitor: {enabled: false}
  # For the agents.
  podMonitor: {enabled: false}
  prometheusRule: {enabled: false}
  # What your Prometheus selects those by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 10s
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
