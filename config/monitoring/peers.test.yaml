# The alerts about witnesses and peers: promtool test rules peers.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: in an outage of the storage, a node with peers has two witnesses left
    interval: 1m
    input_series:
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_peer_heartbeats_late{node="n1"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="device"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="peers"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SBDNodeOnOneWitness, exp_alerts: []}
      - {eval_time: 5m, alertname: SBDWitnessFailing, exp_alerts: []}
      - eval_time: 8m
        alertname: SBDWitnessFailing
        exp_alerts:
          - exp_labels: {node: n1, witness: device, severity: warning}
            exp_annotations:
              summary: "The device heartbeat of n1 is failing. The node still reaches its peers and one more witness."
              runbook: docs/monitoring.md#sbdwitnessfailing
              runbook_url: docs/monitoring.md#sbdwitnessfailing

  - name: in an outage of the API, a node with a device and peers has two witnesses left
    interval: 1m
    input_series:
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_peer_heartbeats_late{node="n1"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="device"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="peers"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 0+60x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SBDNodeOnOneWitness, exp_alerts: []}
      - eval_time: 8m
        alertname: SBDWitnessFailing
        exp_alerts:
          - exp_labels: {node: n1, witness: lease, severity: warning}
            exp_annotations:
              summary: "The lease heartbeat of n1 is failing. The node still reaches its peers and one more witness."
              runbook: docs/monitoring.md#sbdwitnessfailing
              runbook_url: docs/monitoring.md#sbdwitnessfailing

  - name: a device that works but is not relied on is no witness
    interval: 1m
    input_series:
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_peer_heartbeats_late{node="n1"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="device"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="peers"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 0+60x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SBDWitnessFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: SBDNodeOnOneWitness
        exp_alerts:
          - exp_labels: {node: n1, witness: lease, severity: warning}
            exp_annotations:
              summary: "The lease heartbeat of n1 is failing, and it has at most one witness left. The node resets if it reaches none."
              runbook: docs/monitoring.md#sbdnodeononewitness
              runbook_url: docs/monitoring.md#sbdnodeononewitness

  - name: peers that are late are no witness
    interval: 1m
    input_series:
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_peer_heartbeats_late{node="n1"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="device"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="peers"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 0+60x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SBDWitnessFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: SBDNodeOnOneWitness
        exp_alerts:
          - exp_labels: {node: n1, witness: lease, severity: warning}
            exp_annotations:
              summary: "The lease heartbeat of n1 is failing, and it has at most one witness left. The node resets if it reaches none."
              runbook: docs/monitoring.md#sbdnodeononewitness
              runbook_url: docs/monitoring.md#sbdnodeononewitness

  - name: a node without peers that loses the device is on one witness
    interval: 1m
    input_series:
      - {series: 'sbd_agent_armed{node="n1"}', values: 1x10}
      - {series: 'sbd_peer_heartbeats_late{node="n1"}', values: 0x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="device"}', values: 1x10}
      - {series: 'sbd_witness_in_use{node="n1", witness="peers"}', values: 0x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="lease"}', values: 1x10}
      - {series: 'sbd_witness_age_seconds{node="n1", witness="device"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: SBDWitnessFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: SBDNodeOnOneWitness
        exp_alerts:
          - exp_labels: {node: n1, witness: device, severity: warning}
            exp_annotations:
              summary: "The device heartbeat of n1 is failing, and it has at most one witness left. The node resets if it reaches none."
              runbook: docs/monitoring.md#sbdnodeononewitness
              runbook_url: docs/monitoring.md#sbdnodeononewitness

  - name: peers that stay late or are often late are reported, and those that are late once are not
    interval: 10s
    input_series:
      - {series: 'sbd_peer_heartbeats_late{node="stays"}', values: 0x30 1x30}
      - {series: 'sbd_peer_heartbeats_late{node="often"}', values: 0x30 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'sbd_peer_heartbeats_late{node="once"}', values: 0x30 1 1 1 0x27}
      - {series: 'sbd_peer_heartbeats_late{node="starting"}', values: _x53 1 0x10}
      - {series: 'sbd_agent_armed{node="stays"}', values: 1x60}
      - {series: 'sbd_agent_armed{node="often"}', values: 1x60}
      - {series: 'sbd_agent_armed{node="once"}', values: 1x60}
      - {series: 'sbd_agent_armed{node="starting"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 6m, alertname: SBDPeersLate, exp_alerts: []}
      - eval_time: 10m
        alertname: SBDPeersLate
        exp_alerts:
          - exp_labels: {node: stays, severity: warning}
            exp_annotations:
              summary: "Most peers of stays do not answer its heartbeats in time, so it depends on its other witnesses."
              runbook: docs/monitoring.md#sbdpeerslate
              runbook_url: docs/monitoring.md#sbdpeerslate
          - exp_labels: {node: often, severity: warning}
            exp_annotations:
              summary: "Most peers of often do not answer its heartbeats in time, so it depends on its other witnesses."
              runbook: docs/monitoring.md#sbdpeerslate
              runbook_url: docs/monitoring.md#sbdpeerslate

  - name: only an armed node that should have peers is reported for having none, across a change of leader
    interval: 1m
    input_series:
      - {series: 'sbd_config_peers{config="default", pod="a"}', values: 3x5 stale}
      - {series: 'sbd_config_peers{config="default", pod="b"}', values: _x7 3x10}
      - {series: 'sbd_node_protected{config="default", node="blocked", pod="a"}', values: 1x5 stale}
      - {series: 'sbd_node_protected{config="default", node="blocked", pod="b"}', values: _x7 1x10}
      - {series: 'sbd_witness_in_use{node="blocked", witness="peers"}', values: 0x20}
      - {series: 'sbd_agent_armed{node="blocked"}', values: 1x20}
      - {series: 'sbd_node_protected{config="default", node="well"}', values: 1x20}
      - {series: 'sbd_witness_in_use{node="well", witness="peers"}', values: 1x20}
      - {series: 'sbd_agent_armed{node="well"}', values: 1x20}
      - {series: 'sbd_node_protected{config="default", node="unarmed"}', values: 0x20}
      - {series: 'sbd_witness_in_use{node="unarmed", witness="peers"}', values: 0x20}
      - {series: 'sbd_agent_armed{node="unarmed"}', values: 0x20}
      - {series: 'sbd_node_protected{config="other", node="plain"}', values: 1x20}
      - {series: 'sbd_witness_in_use{node="plain", witness="peers"}', values: 0x20}
      - {series: 'sbd_agent_armed{node="plain"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: SBDNodeWithoutPeers, exp_alerts: []}
      - eval_time: 11m
        alertname: SBDNodeWithoutPeers
        exp_alerts:
          - exp_labels: {config: default, node: blocked, severity: warning}
            exp_annotations:
              summary: "blocked has no peers, although the SBDConfig default has peerWitness. Run: sbdctl preflight"
              runbook: docs/monitoring.md#sbdnodewithoutpeers
              runbook_url: docs/monitoring.md#sbdnodewithoutpeers

  - name: a peer that does not answer is reported once, unless it is dead or is soon replaced
    interval: 1m
    input_series:
      - {series: 'sbd_peer_unanswered{node="n1", peer="n3", pod="old"}', values: 1x10}
      - {series: 'sbd_peer_unanswered{node="n1", peer="n3", pod="new"}', values: 1x10}
      - {series: 'sbd_peer_unanswered{node="n2", peer="n3"}', values: 1x10}
      - {series: 'sbd_peer_unanswered{node="n1", peer="dead"}', values: 1x10}
      - {series: 'sbd_node_unprotected{config="default", node="dead", reason="Dead"}', values: 1x10}
      - {series: 'sbd_peer_unanswered{node="n1", peer="replaced"}', values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: SBDPeerUnreachable, exp_alerts: []}
      - eval_time: 6m
        alertname: SBDPeerUnreachable
        exp_alerts:
          - exp_labels: {peer: n3, severity: warning}
            exp_annotations:
              summary: "The peer on n3 does not answer 2 of the nodes. A firewall may block UDP to the agents' port. Run: sbdctl preflight"
              runbook: docs/monitoring.md#sbdpeerunreachable
              runbook_url: docs/monitoring.md#sbdpeerunreachable

  - name: one sender with another key is reported, and a port scan is not
    interval: 1m
    input_series:
      - {series: 'sbd_peer_datagrams_dropped_total{node="n1", reason="unauthentic"}', values: 0+60x20}
      - {series: 'sbd_peer_datagrams_dropped_total{node="n2", reason="unauthentic"}', values: 0 1000x20}
      - {series: 'sbd_peer_datagrams_dropped_total{node="n3", reason="malformed"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: SBDUnauthenticDatagrams, exp_alerts: []}
      - eval_time: 12m
        alertname: SBDUnauthenticDatagrams
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: "The agent on n1 keeps getting datagrams that were not made with its keys."
              runbook: docs/monitoring.md#sbdunauthenticdatagrams
              runbook_url: docs/monitoring.md#sbdunauthenticdatagrams
