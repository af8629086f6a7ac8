# When the storage fails, every agent starts to rely on its Lease at the same moment. This gives those
# writes a short queue of their own in the API server. Each is answered quickly, if only with "too many
# requests", and a flood of requests from other clients cannot reset nodes.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: sbd-agent-leases
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    borrowingLimitPercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 64}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sbd-agent-leases
spec:
  matchingPrecedence: 450
  priorityLevelConfiguration: {name: sbd-agent-leases}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: sbd-agent, namespace: sbd-system}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [patch], namespaces: [sbd-system]}
