# Configuration for a Prometheus that runs in the cluster without the Prometheus Operator.
# Prometheus needs permission to list and watch pods.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sbd
    scrape_interval: 10s
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [sbd-system]}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: sbd-(agent|operator);metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        target_label: job
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
      # Add the label `node` for agents only. The operator sets it itself, to the node that a series is about.
      - source_labels: [job, __meta_kubernetes_pod_node_name]
        regex: sbd-agent;(.+)
        target_label: node
