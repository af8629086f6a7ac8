# One image holds the operator, the agent and sbdctl. Build and push it with `make push`.
image:
  repository: sbd-operator
  # If this is empty, the chart's appVersion is used.
  tag: ""
  # A digest (sha256:...) to use instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Pull secrets for the operator and the agents, written as in a pod: [{name: regcred}].
imagePullSecrets: []

# The spec of an SBDConfig named `default`, such as {sharedStorageClass: cephfs}. If empty, none is created.
# For a cluster without shared storage, use {diskless: true, peerWitness: true}. docs/witnesses.md helps to choose.
config: {}
# More SBDConfigs: the spec of each, by its name.
configs: {}
# With `auto`, Helm 4 applies the SBDConfigs as hooks, so that --wait does not wait until every node is protected.
# With `resource`, they are always ordinary resources of the release. See docs/gitops.md.
configMode: auto

# These are added to every object of the chart, and to the operator's pods.
commonLabels: {}
commonAnnotations: {}

operator:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 48Mi}
  # nodeSelector and tolerations are added to the built-in ones.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}

# Agents tolerate every taint, and have no resource limits, because a throttled or killed agent resets its node.
agent:
  resources:
    requests: {cpu: 10m, memory: 20Mi}
  # The path of sysrq-trigger on the nodes. If this is empty, only the watchdog resets a node.
  sysrqPath: /proc/sysrq-trigger
  # The agents use the host's network, and serve probes and metrics on this TCP port of each node's address.
  # With peerWitness they also use this UDP port, which must be open between the nodes.
  port: 8082

podSecurity:
  # The agents need a namespace that allows privileged pods, and Helm cannot label the release's namespace.
  # Name another namespace here, and the chart creates it, labels it and installs into it.
  createNamespace: ""

openshift:
  # Lets the agents use the privileged SCC, and lets OpenShift choose the operator's user ID.
  # `auto` turns this on if the cluster has SCCs.
  enabled: auto

monitoring:
  # Scrapes the operator. serviceMonitor, podMonitor and prometheusRule need the Prometheus Operator.
  serviceMonitor: {enabled: false}
  # Scrapes the agents.
  podMonitor: {enabled: false}
  prometheusRule:
    enabled: false
    # The address at which you can read this project's docs directory. Each alert's runbook_url starts with it.
    # If this is empty, runbook_url is a path in the repository.
    runbookBaseUrl: ""
    # Another severity or delay for an alert, such as {SBDNodeUnprotected: {severity: critical, for: 10m}}.
    alerts: {}
  # The labels by which your Prometheus selects those three, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 10s
  # Creates a ConfigMap with the dashboard, for Grafana's sidecar to load.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
