# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a node that outlives its proof fires at once, and is remembered after it reboots
    interval: 1m
    input_series:
      - {series: 'sbd_remediations_open{node="n1", phase="Failed", reason="Outlived"}', values: 1 1 1 stale}
    alert_rule_test:
      - eval_time: 0m
        alertname: SBDNodeOutlivedProof
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "n1 kept running after it was proven dead, so its watchdog does not work. Power it off."
              runbook: docs/monitoring.md#sbdnodeoutlivedproof
              runbook_url: docs/monitoring.md#sbdnodeoutlivedproof
      - {eval_time: 2m, alertname: SBDFenceStuck, exp_alerts: []}
      - eval_time: 10m
        alertname: SBDNodeOutlivedProof
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "n1 kept running after it was proven dead, so its watchdog does not work. Power it off."
              runbook: docs/monitoring.md#sbdnodeoutlivedproof
              runbook_url: docs/monitoring.md#sbdnodeoutlivedproof
      - {eval_time: 20m, alertname: SBDNodeOutlivedProof, exp_alerts: []}

  - name: an overdue fence is stuck, but not one that is in time, called off or refused for the last survivor
    interval: 1m
    input_series:
      - {series: 'sbd_remediations_open{node="n1", phase="Failed", reason="Fencing"}', values: 1x10}
      - {series: 'sbd_remediations_open{node="n2", phase="Fencing", reason="Fencing"}', values: 1x10}
      - {series: 'sbd_remediations_open{node="n3", phase="Failed", reason="CalledOff"}', values: 1x10}
      - {series: 'sbd_remediations_open{node="n4", phase="Failed", reason="HeldByLastSurvivor"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: SBDFenceStuck, exp_alerts: []}
      - eval_time: 2m
        alertname: SBDFenceStuck
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "Fencing of n1 is stuck, and its workloads are not released. Run: sbdctl explain n1"
              runbook: docs/monitoring.md#sbdfencestuck
              runbook_url: docs/monitoring.md#sbdfencestuck

  - name: a kubelet has five minutes to post a new boot id, and a drained node may stay held
    interval: 1m
    input_series:
      - {series: 'sbd_remediations_open{node="n1", phase="Releasing", reason="AwaitingKubelet"}', values: 1x20}
      - {series: 'sbd_remediations_open{node="n2", phase="Held", reason="HeldByDrain"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: SBDFenceStuck, exp_alerts: []}
      - eval_time: 7m
        alertname: SBDFenceStuck
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "Fencing of n1 is stuck, and its workloads are not released. Run: sbdctl explain n1"
              runbook: docs/monitoring.md#sbdfencestuck
              runbook_url: docs/monitoring.md#sbdfencestuck
      - {eval_time: 15m, alertname: SBDFenceHeld, exp_alerts: []}

  - name: a fence stays held while one brake gives way to another
    interval: 1m
    input_series:
      - {series: 'sbd_remediations_open{node="n1", phase="Held", reason="HeldByBudget"}', values: 1x5 stale}
      - {series: 'sbd_remediations_open{node="n1", phase="Held", reason="HeldByCooldown"}', values: _x5 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: SBDFenceHeld, exp_alerts: []}
      - eval_time: 11m
        alertname: SBDFenceHeld
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Fencing of n1 is still blocked by a brake. Run: sbdctl explain n1"
              runbook: docs/monitoring.md#sbdfenceheld
              runbook_url: docs/monitoring.md#sbdfenceheld

  - name: a node is unprotected unless someone chose that, or it is already dead
    interval: 1m
    input_series:
      - {series: 'sbd_node_unprotected{config="default", node="n1", reason="WatchdogBusy"}', values: 1x10}
      - {series: 'sbd_node_unprotected{config="default", node="n2", reason="Maintenance"}', values: 1x10}
      - {series: 'sbd_node_unprotected{config="default", node="n3", reason="DetectOnly"}', values: 1x10}
      - {series: 'sbd_node_unprotected{config="default", node="n4", reason="Dead"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: SBDNodeUnprotected, exp_alerts: []}
      - eval_time: 6m
        alertname: SBDNodeUnprotected
        exp_alerts:
          - exp_labels: {config: default, node: n1, severity: warning}
            exp_annotations:
              summary: "n1 is not protected: if it died, its workloads would not move. Run: sbdctl status"
              runbook: docs/monitoring.md#sbdnodeunprotected
              runbook_url: docs/monitoring.md#sbdnodeunprotected
      - eval_time: 0m
        alertname: SBDNodeFenced
        exp_alerts:
          - exp_labels: {node: n4, severity: info}
            exp_annotations:
              summary: "n4 was proven dead, and has not booted again."
              runbook: docs/monitoring.md#sbdnodefenced
              runbook_url: docs/monitoring.md#sbdnodefenced

  - name: a config without nodes is reported
    interval: 1m
    input_series:
      - {series: 'sbd_failover_seconds{config="default"}', values: 33x10}
      - {series: 'sbd_failover_seconds{config="typo"}', values: 33x10}
      - {series: 'sbd_node_protected{config="default", node="n1"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: SBDConfigCoversNothing
        exp_alerts:
          - exp_labels: {config: typo, severity: warning}
            exp_annotations:
              summary: "The SBDConfig typo has no nodes, so it protects nothing. Check its nodeSelector."
              runbook: docs/monitoring.md#sbdconfigcoversnothing
              runbook_url: docs/monitoring.md#sbdconfigcoversnothing

  - name: only an armed node lives on one witness, and a Lease of 20 s is fresh
    interval: 1m
    input_series:
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 0+60x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 20x10}
      - {series: 'sbd_witness_age_seconds{node="n2", witness="device"}', values: 0+60x10}
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_agent_armed{node="n2"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: SBDNodeOnOneWitness, exp_alerts: []}
      - eval_time: 3m
        alertname: SBDNodeOnOneWitness
        exp_alerts:
          - exp_labels: {node: n1, witness: device, severity: warning}
            exp_annotations:
              summary: "The device heartbeat of n1 is failing, and it has at most one witness left. The node resets if it reaches none."
              runbook: docs/monitoring.md#sbdnodeononewitness
              runbook_url: docs/monitoring.md#sbdnodeononewitness

  - name: a node at its cap is reported
    interval: 1m
    input_series:
      - {series: 'sbd_node_capped{config="default", node="n1"}', values: 1x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: SBDNodeKeepsFailing
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "n1 has reached its hourly limit of resets (brakes.maxOrdersPerHour), and stays cordoned."
              runbook: docs/monitoring.md#sbdnodekeepsfailing
              runbook_url: docs/monitoring.md#sbdnodekeepsfailing

  - name: a node that is back but not Ready is reported, and one that is still dead is not
    interval: 1m
    input_series:
      - {series: 'sbd_node_cordoned{node="n1"}', values: 1x20}
      - {series: 'sbd_node_cordoned{node="n2"}', values: 1x20}
      - {series: 'sbd_node_unprotected{config="default", node="n2", reason="Dead"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SBDNodeNotRecovering, exp_alerts: []}
      - eval_time: 16m
        alertname: SBDNodeNotRecovering
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "n1 has booted since it was fenced, but is still cordoned because it does not stay Ready."
              runbook: docs/monitoring.md#sbdnodenotrecovering
              runbook_url: docs/monitoring.md#sbdnodenotrecovering

  - name: a change of leader is quiet, and having none is not
    interval: 1m
    input_series:
      - {series: 'sbd_operator_leader{pod="a"}', values: 1 1 stale}
      - {series: 'sbd_operator_leader{pod="b"}', values: 0 0 0 1 1 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: SBDOperatorDown, exp_alerts: []}
      - eval_time: 8m
        alertname: SBDOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No operator replica is the leader, so no workloads are released and most other SBD alerts cannot fire."
              runbook: docs/monitoring.md#sbdoperatordown
              runbook_url: docs/monitoring.md#sbdoperatordown

  - name: lasting errors are reported, and a burst is not
    interval: 1m
    input_series:
      - {series: 'sbd_operator_errors_total{task="config"}', values: 0+60x20}
      - {series: 'sbd_operator_errors_total{task="remedy"}', values: 0 100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: SBDOperatorErrors
        exp_alerts:
          - exp_labels: {task: config, severity: warning}
            exp_annotations:
              summary: "The operator's API requests for its config task keep failing."
              runbook: docs/monitoring.md#sbdoperatorerrors
              runbook_url: docs/monitoring.md#sbdoperatorerrors

  - name: a power check that keeps failing is reported, and one that recovers is not
    interval: 1m
    input_series:
      - {series: 'sbd_power_fencing_ready{config="default", node="n1"}', values: 0x20}
      - {series: 'sbd_power_fencing_ready{config="default", node="n2"}', values: 0x5 1x15}
    alert_rule_test:
      - eval_time: 16m
        alertname: SBDPowerFencingBroken
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "Power fencing would not work for n1. Run: sbdctl preflight"
              runbook: docs/monitoring.md#sbdpowerfencingbroken
              runbook_url: docs/monitoring.md#sbdpowerfencingbroken

  - name: a degraded node is reported
    interval: 1m
    input_series:
      - {series: 'sbd_node_degraded{node="n1"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: SBDNodeDegraded
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "n1 is degraded, and stays cordoned until you run: sbdctl clear n1"
              runbook: docs/monitoring.md#sbdnodedegraded
              runbook_url: docs/monitoring.md#sbdnodedegraded

  - name: a stale etcd member is reported unless it goes after its grace period
    interval: 1m
    input_series:
      - {series: 'sbd_etcd_ready{membership="main"}', values: 0x20}
      - {series: 'sbd_etcd_ready{membership="events"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 16m
        alertname: SBDEtcdNotReady
        exp_alerts:
          - exp_labels: {membership: main, severity: warning}
            exp_annotations:
              summary: "The etcd of main has an unreachable member with no Node, or cannot be checked. Run: sbdctl etcd"
              runbook: docs/monitoring.md#sbdetcdnotready
              runbook_url: docs/monitoring.md#sbdetcdnotready

  - name: a node that is off in maintenance is no stuck fence
    interval: 1m
    input_series:
      - {series: 'sbd_remediations_open{node="n1", phase="Failed", reason="Watching"}', values: 1x10}
      - {series: 'sbd_node_unprotected{config="default", node="n1", reason="Maintenance"}', values: 1x10}
      - {series: 'sbd_node_stuck_workloads{node="n1", reason="NotArmed"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: SBDFenceStuck, exp_alerts: []}
      - eval_time: 5m
        alertname: SBDWorkloadsStuck
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations:
              summary: "n1 is down or out of service, and workloads are stuck on it. Run: sbdctl explain n1"
              runbook: docs/monitoring.md#sbdworkloadsstuck
              runbook_url: docs/monitoring.md#sbdworkloadsstuck

  - name: a death is reported for a day, even after a later shutdown, and a shutdown is not
    interval: 1m
    input_series:
      - {series: 'sbd_node_last_incident_timestamp_seconds{node="n1", cause="Unknown"}', values: 0x3 stale}
      - {series: 'sbd_node_last_incident_timestamp_seconds{node="n1", cause="Died"}', values: _x4 0x60 stale}
      - {series: 'sbd_node_last_incident_timestamp_seconds{node="n1", cause="Shutdown"}', values: _x65 3900x1500}
      - {series: 'sbd_node_last_incident_timestamp_seconds{node="n2", cause="Shutdown"}', values: 0x1500}
    alert_rule_test:
      - eval_time: 2m
        alertname: SBDNodeWentDown
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "n1 died or was reset in the last 24 hours. Run: sbdctl incidents"
              runbook: docs/monitoring.md#sbdnodewentdown
              runbook_url: docs/monitoring.md#sbdnodewentdown
      - eval_time: 23h
        alertname: SBDNodeWentDown
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "n1 died or was reset in the last 24 hours. Run: sbdctl incidents"
              runbook: docs/monitoring.md#sbdnodewentdown
              runbook_url: docs/monitoring.md#sbdnodewentdown
      - {eval_time: 24h1m, alertname: SBDNodeWentDown, exp_alerts: []}

  - name: maintenance is reported after four hours, across a change of leader
    interval: 1m
    input_series:
      - {series: 'sbd_node_unprotected{config="default", node="n1", reason="Maintenance", pod="a"}', values: 1x100 stale}
      - {series: 'sbd_node_unprotected{config="default", node="n1", reason="Maintenance", pod="b"}', values: _x103 1x200}
      - {series: 'sbd_node_unprotected{config="default", node="n2", reason="Maintenance", pod="a"}', values: 1x60 stale}
    alert_rule_test:
      - {eval_time: 3h59m, alertname: SBDMaintenanceLeftOn, exp_alerts: []}
      - eval_time: 4h1m
        alertname: SBDMaintenanceLeftOn
        exp_alerts:
          - exp_labels: {config: default, node: n1, severity: warning}
            exp_annotations:
              summary: "n1 is still in maintenance: if it died, its workloads would not move. Run: sbdctl status"
              runbook: docs/monitoring.md#sbdmaintenancelefton
              runbook_url: docs/monitoring.md#sbdmaintenancelefton

  - name: agents that run but are not scraped are counted, and that of a dead node is not
    interval: 1m
    input_series:
      - {series: 'sbd_node_protected{config="default", node="n1"}', values: 1x20}
      - {series: 'sbd_node_protected{config="default", node="n2"}', values: 1x20}
      - {series: 'sbd_node_protected{config="default", node="n3"}', values: 1x20}
      - {series: 'sbd_node_protected{config="default", node="n4"}', values: 0x20}
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: SBDAgentsNotScraped, exp_alerts: []}
      - eval_time: 11m
        alertname: SBDAgentsNotScraped
        exp_alerts:
          - exp_labels: {config: default, severity: warning}
            exp_annotations:
              summary: "Prometheus does not scrape 2 of the agents of the SBDConfig default, so it cannot warn of their failing heartbeats."
              runbook: docs/monitoring.md#sbdagentsnotscraped
              runbook_url: docs/monitoring.md#sbdagentsnotscraped

  - name: records that keep failing are reported
    interval: 1m
    input_series:
      - {series: 'sbd_incident_records_failing', values: 0x5 1x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: SBDIncidentRecordsFailing, exp_alerts: []}
      - eval_time: 17m
        alertname: SBDIncidentRecordsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The operator cannot keep its records of incidents. Check that the CRD of SBDIncident is installed."
              runbook: docs/monitoring.md#sbdincidentrecordsfailing
              runbook_url: docs/monitoring.md#sbdincidentrecordsfailing
