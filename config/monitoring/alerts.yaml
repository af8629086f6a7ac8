# Each alert has a runbook entry under its own name in docs/monitoring.md. To make each runbook_url a link,
# replace its `docs/` with the address of that directory. The chart does so if runbookBaseUrl is set.
groups:
  # These must fire within two minutes of the fault, so they do not use Prometheus' own interval.
  #
  # Only the leader reports on the cluster, and a gap in its series would restart an alert's delay. So the
  # clause with ALERTS keeps an alert pending or firing until some replica has led for 20 s.
  - name: sbd-operator-urgent
    interval: 5s
    rules:
      - alert: SBDWorkloadsStuck
        expr: >-
          sum by (node) (sbd_node_stuck_workloads) > 0
          or (
            max by (node) (ALERTS{alertname="SBDWorkloadsStuck"})
            unless on () (sbd_operator_leader == 1 and sbd_operator_leader offset 20s == 1)
          )
        for: 45s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is down or out of service, and workloads are stuck on it. Run: sbdctl explain {{ $labels.node }}"
          runbook: docs/monitoring.md#sbdworkloadsstuck
          runbook_url: docs/monitoring.md#sbdworkloadsstuck

      # The second clause is for an SBDConfig that selects no node, or was deleted in the last hour, while no other
      # protects a node. The third gives a new SBDConfig 5 minutes to protect its first node.
      - alert: SBDNoNodeProtected
        expr: >-
          (
            (
              max by (config) (sbd_node_protected) == 0
              and on (config) sbd_node_unprotected{reason!~"Maintenance|DetectOnly|OptedOut"}
            )
            or (
              max by (config) (count_over_time(sbd_failover_seconds[1h]))
              unless on (config) sbd_node_protected
              unless on (config) (count_over_time(sbd_config_paused[1h]) unless on (config) sbd_failover_seconds)
              unless on () sbd_node_protected == 1
              and on () sbd_operator_leader == 1
            )
          )
          unless on (config) (
            sbd_failover_seconds
            unless on (config) last_over_time(sbd_failover_seconds[5m] offset 5m)
            unless on (config) max_over_time(sbd_node_protected[10m]) == 1
          )
          unless on (config) sbd_config_paused
          or (
            max by (config) (ALERTS{alertname="SBDNoNodeProtected"})
            unless on () (sbd_operator_leader == 1 and sbd_operator_leader offset 20s == 1)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The SBDConfig {{ $labels.config }} protects no node: if one died, its workloads would not move. Run: sbdctl status"
          runbook: docs/monitoring.md#sbdnonodeprotected
          runbook_url: docs/monitoring.md#sbdnonodeprotected

      - alert: SBDOperatorDown
        expr: absent(sbd_operator_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No operator replica is the leader, so no workloads are released and most other SBD alerts cannot fire."
          runbook: docs/monitoring.md#sbdoperatordown
          runbook_url: docs/monitoring.md#sbdoperatordown

  - name: sbd-operator
    rules:
      - alert: SBDNodeOutlivedProof
        expr: max by (node) (max_over_time(sbd_remediations_open{reason="Outlived"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} kept running after it was proven dead, so its watchdog does not work. Power it off."
          runbook: docs/monitoring.md#sbdnodeoutlivedproof
          runbook_url: docs/monitoring.md#sbdnodeoutlivedproof

      # Nothing fences a node that is off in maintenance, so SBDWorkloadsStuck alone reports its workloads.
      - alert: SBDFenceStuck
        expr: >-
          max by (node) (
            sbd_remediations_open{phase=~"Failed|Releasing", reason!~"Outlived|CalledOff|HeldByLastSurvivor|AwaitingKubelet"}
            or (sbd_remediations_open{reason="AwaitingKubelet"} and sbd_remediations_open offset 5m)
          ) > 0
          unless on (node) sbd_remediations_open{reason="Outlived"}
          unless on (node) (
            sbd_node_stuck_workloads{reason="NotArmed"} and on (node) sbd_node_unprotected{reason="Maintenance"}
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Fencing of {{ $labels.node }} is stuck, and its workloads are not released. Run: sbdctl explain {{ $labels.node }}"
          runbook: docs/monitoring.md#sbdfencestuck
          runbook_url: docs/monitoring.md#sbdfencestuck

      - alert: SBDFenceHeld
        expr: max by (node) (sbd_remediations_open{phase="Held", reason!="HeldByDrain"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fencing of {{ $labels.node }} is still blocked by a brake. Run: sbdctl explain {{ $labels.node }}"
          runbook: docs/monitoring.md#sbdfenceheld
          runbook_url: docs/monitoring.md#sbdfenceheld

      - alert: SBDNodeUnprotected
        expr: max by (config, node) (sbd_node_unprotected{reason!~"Maintenance|DetectOnly|OptedOut|Dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is not protected: if it died, its workloads would not move. Run: sbdctl status"
          runbook: docs/monitoring.md#sbdnodeunprotected
          runbook_url: docs/monitoring.md#sbdnodeunprotected

      - alert: SBDConfigCoversNothing
        expr: max by (config) (sbd_failover_seconds) unless on (config) sbd_node_protected
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The SBDConfig {{ $labels.config }} has no nodes, so it protects nothing. Check its nodeSelector."
          runbook: docs/monitoring.md#sbdconfigcoversnothing
          runbook_url: docs/monitoring.md#sbdconfigcoversnothing

      # The threshold is 30 s, because a healthy node renews its Lease only every 20 s. The last clause counts the
      # witnesses that the node relies on and reaches. An agent of the first release exports no such count.
      - alert: SBDNodeOnOneWitness
        expr: >-
          max by (node, witness) (sbd_witness_age_seconds{witness!="peers"}) > 30
          and on (node) sbd_agent_armed == 1
          unless on (node) (
            sum by (node) (
              max by (node, witness) (sbd_witness_in_use)
              unless on (node, witness) sbd_witness_age_seconds{witness!="peers"} > 30
            ) - max by (node) (sbd_peer_heartbeats_late) > 1
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.witness }} heartbeat of {{ $labels.node }} is failing, and it has at most one witness left. The node resets if it reaches none."
          runbook: docs/monitoring.md#sbdnodeononewitness
          runbook_url: docs/monitoring.md#sbdnodeononewitness

      - alert: SBDWitnessFailing
        expr: >-
          max by (node, witness) (sbd_witness_age_seconds{witness!="peers"}) > 30
          and on (node) sbd_agent_armed == 1
          and on (node) (
            sum by (node) (
              max by (node, witness) (sbd_witness_in_use)
              unless on (node, witness) sbd_witness_age_seconds{witness!="peers"} > 30
            ) - max by (node) (sbd_peer_heartbeats_late) > 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.witness }} heartbeat of {{ $labels.node }} is failing. The node still reaches its peers and one more witness."
          runbook: docs/monitoring.md#sbdwitnessfailing
          runbook_url: docs/monitoring.md#sbdwitnessfailing

      # The average also finds peers that are late again and again.
      - alert: SBDPeersLate
        expr: >-
          max by (node) (avg_over_time(sbd_peer_heartbeats_late[5m])) > 0.2
          and on (node) sbd_agent_armed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Most peers of {{ $labels.node }} do not answer its heartbeats in time, so it depends on its other witnesses."
          runbook: docs/monitoring.md#sbdpeerslate
          runbook_url: docs/monitoring.md#sbdpeerslate

      # Looking back keeps a change of leader from restarting the delay.
      - alert: SBDNodeWithoutPeers
        expr: >-
          max by (config, node) (max_over_time(sbd_node_protected[2m]) and on (config) max_over_time(sbd_config_peers[2m]))
          and on (node) max by (node) (sbd_witness_in_use{witness="peers"}) == 0
          and on (node) sbd_agent_armed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has no peers, although the SBDConfig {{ $labels.config }} has peerWitness. Run: sbdctl preflight"
          runbook: docs/monitoring.md#sbdnodewithoutpeers
          runbook_url: docs/monitoring.md#sbdnodewithoutpeers

      # One alert for each peer, so that a blocked port does not raise one for each pair of nodes.
      - alert: SBDPeerUnreachable
        expr: >-
          count by (peer) (max by (node, peer) (sbd_peer_unanswered))
          unless on (peer) label_replace(sbd_node_unprotected{reason=~"Dead|Resetting|NoAgent"}, "peer", "$1", "node", "(.+)")
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The peer on {{ $labels.peer }} does not answer {{ $value }} of the nodes. A firewall may block UDP to the agents' port. Run: sbdctl preflight"
          runbook: docs/monitoring.md#sbdpeerunreachable
          runbook_url: docs/monitoring.md#sbdpeerunreachable

      # One agent with another key sends a datagram every second by default.
      - alert: SBDUnauthenticDatagrams
        expr: max by (node) (rate(sbd_peer_datagrams_dropped_total{reason="unauthentic"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} keeps getting datagrams that were not made with its keys."
          runbook: docs/monitoring.md#sbdunauthenticdatagrams
          runbook_url: docs/monitoring.md#sbdunauthenticdatagrams

      - alert: SBDNodeFenced
        expr: max by (node) (sbd_node_unprotected{reason="Dead"}) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} was proven dead, and has not booted again."
          runbook: docs/monitoring.md#sbdnodefenced
          runbook_url: docs/monitoring.md#sbdnodefenced

      # A later incident replaces a node's series, so this looks back. The cause Unknown may yet become Shutdown.
      - alert: SBDNodeWentDown
        expr: >-
          time() - max by (node) (
            max_over_time(sbd_node_last_incident_timestamp_seconds{cause!~"Shutdown|Unknown"}[1d])
            or max_over_time(sbd_node_last_incident_timestamp_seconds{cause="Unknown"}[5m])
          ) < 24 * 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} died or was reset in the last 24 hours. Run: sbdctl incidents"
          runbook: docs/monitoring.md#sbdnodewentdown
          runbook_url: docs/monitoring.md#sbdnodewentdown

      - alert: SBDMaintenanceLeftOn
        expr: max by (config, node) (max_over_time(sbd_node_unprotected{reason="Maintenance"}[5m])) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is still in maintenance: if it died, its workloads would not move. Run: sbdctl status"
          runbook: docs/monitoring.md#sbdmaintenancelefton
          runbook_url: docs/monitoring.md#sbdmaintenancelefton

      - alert: SBDAgentsNotScraped
        expr: >-
          count by (config) (
            max by (config, node) (sbd_node_protected == 1 or sbd_node_unprotected{reason="DetectOnly"})
            unless on (node) sbd_agent_armed
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus does not scrape {{ $value }} of the agents of the SBDConfig {{ $labels.config }}, so it cannot warn of their failing heartbeats."
          runbook: docs/monitoring.md#sbdagentsnotscraped
          runbook_url: docs/monitoring.md#sbdagentsnotscraped

      - alert: SBDIncidentRecordsFailing
        expr: max(sbd_incident_records_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot keep its records of incidents. Check that the CRD of SBDIncident is installed."
          runbook: docs/monitoring.md#sbdincidentrecordsfailing
          runbook_url: docs/monitoring.md#sbdincidentrecordsfailing

      - alert: SBDNodeKeepsFailing
        expr: max by (node) (sbd_node_capped) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has reached its hourly limit of resets (brakes.maxOrdersPerHour), and stays cordoned."
          runbook: docs/monitoring.md#sbdnodekeepsfailing
          runbook_url: docs/monitoring.md#sbdnodekeepsfailing

      - alert: SBDNodeNotRecovering
        expr: >-
          max by (node) (sbd_node_cordoned) > 0
          unless on (node) sbd_node_capped
          unless on (node) sbd_node_unprotected{reason="Dead"}
          unless on (node) sbd_remediations_open
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has booted since it was fenced, but is still cordoned because it does not stay Ready."
          runbook: docs/monitoring.md#sbdnodenotrecovering
          runbook_url: docs/monitoring.md#sbdnodenotrecovering

      - alert: SBDOperatorErrors
        expr: sum by (task) (rate(sbd_operator_errors_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator's API requests for its {{ $labels.task }} task keep failing."
          runbook: docs/monitoring.md#sbdoperatorerrors
          runbook_url: docs/monitoring.md#sbdoperatorerrors

      - alert: SBDPowerFencingBroken
        expr: max by (node) (sbd_power_fencing_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Power fencing would not work for {{ $labels.node }}. Run: sbdctl preflight"
          runbook: docs/monitoring.md#sbdpowerfencingbroken
          runbook_url: docs/monitoring.md#sbdpowerfencingbroken

      - alert: SBDNodeDegraded
        expr: max by (node) (sbd_node_degraded) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is degraded, and stays cordoned until you run: sbdctl clear {{ $labels.node }}"
          runbook: docs/monitoring.md#sbdnodedegraded
          runbook_url: docs/monitoring.md#sbdnodedegraded

      - alert: SBDEtcdNotReady
        expr: max by (membership) (sbd_etcd_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The etcd of {{ $labels.membership }} has an unreachable member with no Node, or cannot be checked. Run: sbdctl etcd"
          runbook: docs/monitoring.md#sbdetcdnotready
          runbook_url: docs/monitoring.md#sbdetcdnotready
