# Generated from the types in api/ by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sbdconfigs.storage-based-remediation.medik8s.io
spec:
  group: storage-based-remediation.medik8s.io
  names:
    categories:
    - sbd
    kind: SBDConfig
    plural: sbdconfigs
    singular: sbdconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.protected
      name: Protected
      type: string
    - jsonPath: .status.failoverTime
      name: Failover
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .status.claimName
      name: Claim
      priority: 1
      type: string
    - jsonPath: .status.observers
      name: Observers
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Runs a fencing agent on each selected node. It has no effect outside the
          operator's namespace.
        properties:
          spec:
            description: Which nodes to protect, by which method, and with which timeouts.
            properties:
              allowSoftdog:
                default: false
                description: >-
                  Whether to accept softdog as the watchdog. softdog does not fire if the kernel
                  hangs, so a node that was declared dead may keep running.
                type: boolean
              armedLabel:
                description: The key of an extra label to put on each Node while it is armed.
                maxLength: 317
                nullable: true
                pattern: >-
                  ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              automaticRemediation:
                default:
                  enabled: true
                  historyLimit: 50
                  unhealthyConditions:
                  - duration: 60s
                    status: "False"
                    type: Ready
                  - duration: 60s
                    status: Unknown
                    type: Ready
                description: When to create remediations automatically.
                properties:
                  enabled:
                    default: true
                    description: >-
                      Whether to release the workloads of nodes that are proven dead, and to fence
                      nodes that stay unhealthy. Set it to false if another tool does both.
                    type: boolean
                  historyLimit:
                    default: 50
                    description: How many finished automatic remediations to keep.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  unhealthyConditions:
                    default:
                    - duration: 60s
                      status: "False"
                      type: Ready
                    - duration: 60s
                      status: Unknown
                      type: Ready
                    description: >-
                      A node is fenced once it has had one of these conditions for that condition's
                      duration. If the list is empty, only dead nodes are remediated.
                    items:
                      properties:
                        duration:
                          description: >-
                            How long the condition must last before the node is fenced, by the operator's
                            own clock.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                              1m30s or 24h
                            rule: >-
                              self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                              && duration(self) > duration('0s')
                        status:
                          description: The status of that condition that counts as unhealthy.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          description: The type of the Node condition, such as Ready.
                          maxLength: 316
                          minLength: 1
                          type: string
                      required:
                      - duration
                      - status
                      - type
                      type: object
                    maxItems: 32
                    type: array
                type: object
              brakes:
                default:
                  backoff: 1m
                  cooldown: 5m
                  maxOrdersPerHour: 3
                  protectControlPlane: true
                description: >-
                  Limits on resetting nodes that may still be alive. They never delay the release
                  of a node that is proven dead.
                properties:
                  backoff:
                    default: 1m
                    description: >-
                      The minimum time between the first and the second order to reset a node. It
                      doubles with each further order.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                        1m30s or 24h
                      rule: >-
                        self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                        && duration(self) > duration('0s')
                  cooldown:
                    default: 5m
                    description: >-
                      How long resets stay blocked after a mass failure, which is when more than
                      maxUnhealthy nodes were unhealthy at once.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                        1m30s or 24h
                      rule: >-
                        self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                        && duration(self) > duration('0s')
                  maxOrdersPerHour:
                    default: 3
                    description: >-
                      How many times a node may be ordered to reset. After that it gets no more
                      orders and stays cordoned, until an hour has passed without one.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  maxUnhealthy:
                    description: >-
                      How many nodes may be unhealthy or in remediation at once, including the node
                      to be fenced. It is a count, or a percentage such as 25%. The default is a third
                      of the nodes, and at least one.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
                  protectControlPlane:
                    default: true
                    description: >-
                      Whether to fence only one control-plane node at a time, and none if there are
                      fewer than three.
                    type: boolean
                type: object
              degradeMarks:
                description: Fields of other resources to set when a remediation has the action Degrade.
                items:
                  properties:
                    field:
                      description: The field to set, such as spec.state or status.fenced.
                      maxLength: 253
                      pattern: ^(spec|status)(\.[A-Za-z0-9_-]+)+$
                      type: string
                    group:
                      description: >-
                        The API group of the resource to change. The API server's preferred version is
                        used.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    kind:
                      description: The kind of the resource.
                      maxLength: 63
                      minLength: 1
                      type: string
                    name:
                      description: The name of the resource. {node} is replaced by the node's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: >-
                        The namespace of the resource, if it has one. {node} is replaced by the node's
                        name.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    value:
                      description: The value to set. It can be any JSON value.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - field
                  - group
                  - kind
                  - name
                  - value
                  type: object
                maxItems: 8
                type: array
              deleteNodeAfterRelease:
                default: false
                description: >-
                  Whether to delete the Node once its workloads are released and its volumes are
                  detached.
                type: boolean
              detectOnlyMode:
                default: Disabled
                description: >-
                  If Enabled, no watchdog is armed and no node is fenced. status.detection shows
                  what would have been fenced, and the longest stalls.
                enum:
                - Enabled
                - Disabled
                type: string
              diskless:
                default: false
                description: >-
                  Use the watchdog without shared storage. Without peerWitness, heartbeats then
                  go only to the API, so an API outage that lasts sbdTimeoutSeconds resets every
                  node.
                type: boolean
              hyperconverged:
                description: >-
                  Set this with peerWitness if the nodes themselves serve the shared storage, as
                  with Rook or Longhorn. A node that has peers then does not rely on the SBD
                  device, so a death that stalls the storage is proven without delay. A node that reaches
                  only the SBD device resets.
                type: boolean
              image:
                description: The container image of the agent. The default is the operator's own image.
                maxLength: 1024
                nullable: true
                pattern: ^\S+$
                type: string
              imagePullPolicy:
                default: IfNotPresent
                description: >-
                  The pull policy for the agent's image. With Always, an agent needs the registry
                  to restart, and a slow registry can reset its node.
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              iotimeout:
                default: 2s
                description: >-
                  How long a write to the SBD device may take before the node relies on
                  heartbeats to the API. The value is clamped between 100ms and a sixth of sbdTimeoutSeconds.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              logLevel:
                default: info
                description: The log level of the agents.
                enum:
                - debug
                - info
                - warn
                - error
                type: string
              maintenance:
                default: false
                description: While this is true, every node of this config is disarmed, and none is fenced.
                type: boolean
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  The labels that a node must have to be protected. {} selects every Linux node.
                  The default selects nodes that have the worker role, or do not have the
                  control-plane role.
                nullable: true
                type: object
              nodeSelectorExpressions:
                description: "More requirements on a node's labels, written like matchExpressions. A node must meet all of them, and match nodeSelector. With this field, nodeSelector must have the entry storage-based-remediation.medik8s.io/needs-expressions: \"true\", so that a release without this field selects no node."
                items:
                  description: >-
                    A requirement on one label of a node, as in the matchExpressions of a
                    Kubernetes label selector.
                  properties:
                    key:
                      description: The key of the label.
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    operator:
                      description: >-
                        How the label is compared. NotIn also matches a node that does not have the
                        label.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      type: string
                    values:
                      description: The values for In and NotIn.
                      items:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      maxItems: 1000
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      values must be set for the operators In and NotIn, and left out for Exists and
                      DoesNotExist
                    rule: >-
                      (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                      0)
                maxItems: 32
                type: array
              peerCheckInterval:
                default: 500ms
                description: >-
                  How often an observer reads the heartbeats on the SBD device. The value is
                  clamped between 100ms and a sixth of sbdTimeoutSeconds.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              peerWitness:
                description: >-
                  Also send heartbeats over UDP to three or five of the agents, which are the
                  peers. A node that reaches most of them keeps running without the API and the SBD
                  device. The agents' port must be open for UDP between the nodes.
                type: boolean
              petIntervalMultiple:
                default: 4
                description: How many times the agent feeds the watchdog in each watchdog timeout.
                format: int32
                maximum: 20.0
                minimum: 3.0
                type: integer
              powerFencing:
                description: >-
                  Turn off a node's power when its watchdog cannot prove it dead. If neither
                  shared storage nor diskless is set, this is the only fencing method, and no watchdog
                  is used.
                nullable: true
                properties:
                  agent:
                    description: The name of a ClusterLabs fence agent, such as fence_ipmilan.
                    maxLength: 63
                    nullable: true
                    pattern: ^fence_[A-Za-z0-9_]+$
                    type: string
                  attempts:
                    default: 3
                    description: How many times to try to turn the power off.
                    format: int32
                    maximum: 10.0
                    minimum: 1.0
                    type: integer
                  checkInterval:
                    default: 1h
                    description: >-
                      How often to test the fence agent by asking it for each node's power state. A
                      failed check is repeated every minute.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                        1m30s or 24h
                      rule: >-
                        self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                        && duration(self) > duration('0s')
                  image:
                    description: A container image that has the fence agent on its PATH or in /usr/sbin.
                    maxLength: 1024
                    nullable: true
                    pattern: ^\S+$
                    type: string
                  kubeFencing:
                    description: Use the PodTemplates and annotations of kube-fencing instead of a fence agent.
                    nullable: true
                    properties:
                      namespace:
                        description: >-
                          The namespace that holds the PodTemplates, and in which their Jobs run. The
                          default is this namespace.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    type: object
                  nodeNameParameter:
                    description: >-
                      The parameter that is set to the node's name, such as plug. If this is set, a
                      node does not need an entry in nodes.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                  nodes:
                    additionalProperties:
                      properties:
                        parameters:
                          additionalProperties:
                            maxLength: 1024
                            pattern: ^[^\r\n\x00]*$
                            type: string
                          description: The fence agent's parameters for this node only, such as ip.
                          maxProperties: 64
                          type: object
                        secretName:
                          description: The name of a Secret with more parameters for this node only.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      type: object
                    description: >-
                      The parameters that identify each node's machine, by node name. They override
                      the parameters for all nodes.
                    maxProperties: 8000
                    type: object
                  parameters:
                    additionalProperties:
                      maxLength: 1024
                      pattern: ^[^\r\n\x00]*$
                      type: string
                    description: >-
                      The fence agent's parameters for all nodes, by the names that it reads on
                      standard input. Put credentials in a Secret, not here.
                    maxProperties: 64
                    type: object
                  powerOn:
                    default: false
                    description: >-
                      Whether the fence agent turns the power on again after the workloads are
                      released.
                    type: boolean
                  secretName:
                    description: >-
                      The name of a Secret in this namespace. Each of its keys is one more parameter
                      for all nodes.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 2m
                    description: How long one attempt may take.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                        1m30s or 24h
                      rule: >-
                        self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                        && duration(self) > duration('0s')
                type: object
                x-kubernetes-validations:
                - message: set one of agent and kubeFencing
                  rule: has(self.agent) != has(self.kubeFencing)
                - message: set image to one that holds the fence agent
                  rule: "!has(self.agent) || has(self.image)"
                - message: "say which machine each node is: set nodes or nodeNameParameter"
                  rule: "!has(self.agent) || has(self.nodes) || has(self.nodeNameParameter)"
              rebootMethod:
                default: panic
                description: >-
                  How a node resets when it is ordered to. With panic or systemctl-reboot, it
                  resets at once. With none, it waits for the watchdog to fire.
                enum:
                - panic
                - systemctl-reboot
                - none
                type: string
              sbdTimeoutSeconds:
                description: >-
                  How long a node keeps running when it can reach neither the SBD device nor the
                  API. Failover takes a few seconds longer than this. The default is 30, or 60 if
                  diskless is set.
                format: int32
                maximum: 600.0
                minimum: 5.0
                nullable: true
                type: integer
              sbdUpdateInterval:
                default: 1s
                description: >-
                  How often a node writes a heartbeat to the SBD device. The value is clamped
                  between 100ms and a sixth of sbdTimeoutSeconds.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              sbdWatchdogPath:
                default: /dev/watchdog
                description: The path of the watchdog device on each node.
                maxLength: 255
                type: string
                x-kubernetes-validations:
                - message: must be an absolute path under /dev, such as /dev/watchdog
                  rule: self.startsWith('/dev/') && !self.contains('..')
              sharedStorageClass:
                description: >-
                  A storage class that offers ReadWriteMany volumes. The operator creates a claim
                  of this class for the SBD device.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              sharedStoragePVC:
                description: >-
                  An existing ReadWriteMany claim in this namespace, to use instead of
                  sharedStorageClass.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              sharedStorageVolumeMode:
                default: Filesystem
                description: >-
                  With Filesystem, the SBD device is a file named sbd-device on the volume. With
                  Block, it is the whole volume.
                enum:
                - Filesystem
                - Block
                type: string
              shutdownTimeoutSeconds:
                description: >-
                  How long a node that is shutting down may be silent before it counts as down,
                  and its workloads are released. Half of this time is left for the shutdown once
                  the agent has been stopped. With 0, a node disarms when it shuts down. The default
                  is 285.
                format: int32
                maximum: 3600.0
                minimum: 0.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: must be 0, or at least 60
                  rule: self == 0 || self >= 60
              staleNodeTimeout:
                default: 1h
                description: How long a deleted Node's slot on the SBD device stays reserved.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              uncordonUnarmedAfterSeconds:
                description: >-
                  How long a fenced node that is Ready again stays cordoned if its watchdog is
                  not armed. An armed node is uncordoned after 30 s. The default is 360.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                nullable: true
                type: integer
              watchdogTimeout:
                description: >-
                  An upper limit for the watchdog's normal timeout, which is otherwise a quarter
                  of sbdTimeoutSeconds. An agent that is killed must restart within that timeout,
                  or its node resets.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
            type: object
            x-kubernetes-validations:
            - message: "name the shared storage: set sharedStorageClass to a ReadWriteMany class, or sharedStoragePVC to a claim. Without any, set diskless or powerFencing"
              rule: >-
                has(self.sharedStorageClass) || has(self.sharedStoragePVC) || self.diskless ||
                has(self.powerFencing)
            - message: "diskless uses no storage: remove it, or sharedStorageClass and sharedStoragePVC"
              rule: "!(self.diskless && (has(self.sharedStorageClass) || has(self.sharedStoragePVC)))"
            - message: "hyperconverged relies on the peers: set peerWitness too"
              rule: "!(has(self.hyperconverged) && self.hyperconverged) || has(self.peerWitness) && self.peerWitness"
            - message: "peerWitness needs a watchdog: set diskless, sharedStorageClass or sharedStoragePVC too"
              rule: "!(has(self.peerWitness) && self.peerWitness) || has(self.sharedStorageClass) || has(self.sharedStoragePVC) || self.diskless"
            - message: set only one of sharedStorageClass and sharedStoragePVC
              rule: "!(has(self.sharedStorageClass) && has(self.sharedStoragePVC))"
            - message: "set nodeSelectorExpressions together with the entry storage-based-remediation.medik8s.io/needs-expressions: \"true\" in nodeSelector, or set neither. The entry keeps an older release from arming the nodes that the expressions leave out"
              rule: >-
                (has(self.nodeSelectorExpressions) && size(self.nodeSelectorExpressions) > 0)
                == (has(self.nodeSelector) &&
                'storage-based-remediation.medik8s.io/needs-expressions' in self.nodeSelector)
          status:
            description: How many nodes are protected, and why the others are not.
            nullable: true
            properties:
              armedNodes:
                default: 0
                description: The number of nodes whose watchdog is armed.
                format: uint
                minimum: 0.0
                type: integer
              claimName:
                description: The name of the claim that holds the SBD device.
                nullable: true
                type: string
              conditions:
                default: []
                description: >-
                  The conditions are Ready (every selected node is protected), DaemonSetReady,
                  SharedStorageReady, PowerFencingReady, PeersReady, PeerKeyReady, SelectorOverlap
                  and Storm (a mass failure blocks resets).
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              detection:
                description: The findings of detect-only mode.
                nullable: true
                properties:
                  worstApiStall:
                    default: ""
                    description: The longest time that any node tried and failed to reach the API.
                    type: string
                  worstStallOfBoth:
                    default: ""
                    description: >-
                      The longest time that any node could reach neither the SBD device nor the API.
                      Set sbdTimeoutSeconds well above this.
                    type: string
                  worstStorageStall:
                    default: ""
                    description: The longest time that any node could not reach the SBD device.
                    type: string
                  wouldHaveFenced:
                    default: []
                    description: The last 20 boots that would have been fenced, each with the cause.
                    items:
                      type: string
                    type: array
                type: object
              deviceUUID:
                description: The UUID in the SBD device's header. Agents refuse a device with any other UUID.
                nullable: true
                type: string
              effective:
                description: The timings in effect, after defaults and limits are applied.
                nullable: true
                properties:
                  iotimeout:
                    description: How long a write to the SBD device may take before it counts as late.
                    type: string
                  peerCheckInterval:
                    description: How often an observer reads the heartbeats on the SBD device.
                    type: string
                  sbdTimeoutSeconds:
                    description: >-
                      How long a node keeps running when it can reach neither the SBD device nor the
                      API, if its watchdog can be set to any whole number of seconds.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  sbdUpdateInterval:
                    description: How often a node writes a heartbeat to the SBD device.
                    type: string
                  watchdogTimeout:
                    description: The normal watchdog timeout that agents ask the driver for.
                    type: string
                required:
                - iotimeout
                - peerCheckInterval
                - sbdTimeoutSeconds
                - sbdUpdateInterval
                - watchdogTimeout
                type: object
              failoverTime:
                description: >-
                  The time from a node's death to the release of its workloads, for the slowest
                  watchdog in use.
                nullable: true
                type: string
              nodesWithPeers:
                description: >-
                  The number of live nodes that rely on peers. It is absent if peerWitness is not
                  set and no node does.
                format: uint
                minimum: 0.0
                nullable: true
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              observers:
                description: >-
                  The nodes whose agents are observers. An observer reads the heartbeats of the
                  other nodes, and proves them dead.
                items:
                  type: string
                type: array
              peerProblems:
                description: >-
                  The first 20 nodes that lack some or all of their peers. Their other witnesses
                  may still protect them.
                items:
                  properties:
                    message:
                      description: Why the node is not protected, and how to fix that.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: Why the node is not protected, as one word.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  type: object
                type: array
              peers:
                description: >-
                  The agents that the nodes may use as their peers. It is empty unless
                  peerWitness is set, and every agent is of a release that has peers.
                items:
                  properties:
                    address:
                      description: The IP address and the UDP port at which its agent listens.
                      type: string
                    bootID:
                      description: The boot of that node. A peer that reboots is listed again as a new one.
                      type: string
                    node:
                      description: The name of the peer's node.
                      type: string
                  required:
                  - address
                  - bootID
                  - node
                  type: object
                type: array
              powerProblems:
                description: >-
                  The first 20 nodes whose power could not be cut, although the config has
                  powerFencing. Their watchdogs may still protect them.
                items:
                  properties:
                    message:
                      description: Why the node is not protected, and how to fix that.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: Why the node is not protected, as one word.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  type: object
                type: array
              protected:
                description: readyNodes and totalNodes as text, such as 2/3.
                nullable: true
                type: string
              readyNodes:
                default: 0
                description: The number of protected nodes. A node is protected if its death could be proven.
                format: uint
                minimum: 0.0
                type: integer
              totalNodes:
                default: 0
                description: The number of nodes that belong to this config.
                format: uint
                minimum: 0.0
                type: integer
              unprotected:
                description: The first 20 nodes that are not protected.
                items:
                  properties:
                    message:
                      description: Why the node is not protected, and how to fix that.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: Why the node is not protected, as one word.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: SBDConfig
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters, since it becomes a label
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
