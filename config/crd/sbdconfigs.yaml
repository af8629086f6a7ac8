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
          Runs a fencing agent on each selected node. It is honoured only in the
          operator's namespace.
        properties:
          spec:
            description: Which nodes are protected, by what means, and how fast.
            properties:
              allowSoftdog:
                default: false
                description: >-
                  Accept softdog as the watchdog. It does not fire if the kernel hangs, so a node
                  that was called dead may run on.
                type: boolean
              armedLabel:
                description: The key of a further label that a Node has while it is armed.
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
                description: When remediations are opened without anyone asking.
                properties:
                  enabled:
                    default: true
                    description: >-
                      Release the workloads of nodes that are proven dead, and fence nodes that stay
                      unhealthy. Set it to false to leave both to another tool.
                    type: boolean
                  historyLimit:
                    default: 50
                    description: How many finished automatic remediations are kept.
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
                      A node that has any of these for its duration is fenced. With [], only dead
                      nodes are remediated.
                    items:
                      properties:
                        duration:
                          description: How long it is tolerated, on the operator's own clock.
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
                          description: The status that is unhealthy.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          description: The type of a Node condition.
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
                  What holds back an order to a node that may be alive. Nothing holds back the
                  release of a dead one.
                properties:
                  backoff:
                    default: 1m
                    description: >-
                      The wait between a node's first order and its second. It doubles with each
                      further one.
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
                      How long orders stay held after more than maxUnhealthy nodes were unhealthy at
                      once.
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
                      After this many orders a node gets no more, and stays cordoned, until an hour
                      has passed without one.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  maxUnhealthy:
                    description: "How many of the nodes may be unhealthy or in remediation at once, counting the one to be fenced: a count, or a percentage such as 25%. If unset: a third, and at least one."
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
                  protectControlPlane:
                    default: true
                    description: Fence one control-plane node at a time, and never one of fewer than three.
                    type: boolean
                type: object
              degradeMarks:
                description: The fields that a remediation with the action Degrade sets.
                items:
                  properties:
                    field:
                      description: The field, such as spec.state or status.fenced.
                      maxLength: 253
                      pattern: ^(spec|status)(\.[A-Za-z0-9_-]+)+$
                      type: string
                    group:
                      description: The resource's API group. The version is whichever the API server prefers.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    kind:
                      description: The resource's kind.
                      maxLength: 63
                      minLength: 1
                      type: string
                    name:
                      description: Its name. {node} stands for the node's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: Its namespace, if it has one. {node} stands for the node's name.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    value:
                      description: "What to set it to: any JSON value."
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
                description: Delete the Node once its workloads are released and its volumes detached.
                type: boolean
              detectOnlyMode:
                default: Disabled
                description: >-
                  Enabled arms nothing and fences nothing. The status shows what would have been
                  fenced, and the worst stalls.
                enum:
                - Enabled
                - Disabled
                type: string
              diskless:
                default: false
                description: >-
                  Use the watchdog without shared storage. The API is then the only witness, so
                  an outage of it that lasts sbdTimeoutSeconds resets every node.
                type: boolean
              image:
                description: The agent's image. The operator's own if unset.
                maxLength: 1024
                nullable: true
                pattern: ^\S+$
                type: string
              imagePullPolicy:
                default: IfNotPresent
                description: >-
                  With Always, a restarted agent needs the registry, and its node resets if that
                  is slow.
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              iotimeout:
                default: 2s
                description: >-
                  How long a write to the device may take before the node turns to the API. Kept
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
              logLevel:
                default: info
                description: How much the agents log.
                enum:
                - debug
                - info
                - warn
                - error
                type: string
              maintenance:
                default: false
                description: Disarms every node of this config, and fences none, until it is false again.
                type: boolean
              nodeSelector:
                additionalProperties:
                  type: string
                description: "The labels that a node must have; {} is every Linux node. If unset: nodes with the worker role, or without the control-plane role."
                nullable: true
                type: object
              peerCheckInterval:
                default: 500ms
                description: >-
                  How often an observer reads the slots. Kept between 100ms and a sixth of
                  sbdTimeoutSeconds.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              petIntervalMultiple:
                default: 4
                description: Pings per watchdog timeout.
                format: int32
                maximum: 20.0
                minimum: 3.0
                type: integer
              powerFencing:
                description: >-
                  Cut a node's power when its watchdog can give no proof. Without storage or
                  diskless, this is the only method, and no watchdog is used.
                nullable: true
                properties:
                  agent:
                    description: A ClusterLabs fence agent, such as fence_ipmilan.
                    maxLength: 63
                    nullable: true
                    pattern: ^fence_[A-Za-z0-9_]+$
                    type: string
                  attempts:
                    default: 3
                    description: How many tries a power cut gets.
                    format: int32
                    maximum: 10.0
                    minimum: 1.0
                    type: integer
                  checkInterval:
                    default: 1h
                    description: >-
                      How often the agent is asked for each node's power state. A check that failed
                      is repeated each minute.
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
                    description: An image that has the agent on its PATH or in /usr/sbin.
                    maxLength: 1024
                    nullable: true
                    pattern: ^\S+$
                    type: string
                  kubeFencing:
                    description: >-
                      Run kube-fencing's PodTemplates, and honour its annotations, in place of an
                      agent.
                    nullable: true
                    properties:
                      namespace:
                        description: Where the PodTemplates are, and where their Jobs run. This namespace if unset.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    type: object
                  nodeNameParameter:
                    description: >-
                      The parameter that is given the node's name, such as plug. With it, a node need
                      not be in nodes.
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
                          description: Its own parameters, such as ip.
                          maxProperties: 64
                          type: object
                        secretName:
                          description: A Secret with more of them.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      type: object
                    description: "By node name: what tells its machine from the others. It overrides the above."
                    maxProperties: 4096
                    type: object
                  parameters:
                    additionalProperties:
                      maxLength: 1024
                      pattern: ^[^\r\n\x00]*$
                      type: string
                    description: >-
                      The agent's parameters for every node, as it reads them on standard input. Put
                      no credential here.
                    maxProperties: 64
                    type: object
                  powerOn:
                    default: false
                    description: Have the agent turn the power on again after the release.
                    type: boolean
                  secretName:
                    description: A Secret in this namespace, whose keys are further parameters for every node.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 2m
                    description: How long one try may take.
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
                  How a node obeys an order. panic and systemctl-reboot both reset it at once;
                  none leaves that to the watchdog.
                enum:
                - panic
                - systemctl-reboot
                - none
                type: string
              sbdTimeoutSeconds:
                description: "How long a node lives when it reaches neither the storage nor the API. Failover takes a few seconds longer. If unset: 30, or 60 when diskless."
                format: int32
                maximum: 600.0
                minimum: 5.0
                nullable: true
                type: integer
              sbdUpdateInterval:
                default: 1s
                description: >-
                  How often a node writes its slot. Kept between 100ms and a sixth of
                  sbdTimeoutSeconds.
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
                description: The watchdog device on each node.
                maxLength: 255
                type: string
                x-kubernetes-validations:
                - message: must be an absolute path under /dev, such as /dev/watchdog
                  rule: self.startsWith('/dev/') && !self.contains('..')
              sharedStorageClass:
                description: >-
                  A storage class that offers ReadWriteMany volumes. The operator makes a claim
                  of it.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              sharedStoragePVC:
                description: >-
                  An existing ReadWriteMany claim in this namespace, in place of
                  sharedStorageClass.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              sharedStorageVolumeMode:
                default: Filesystem
                description: >-
                  Filesystem keeps the SBD device in a file named sbd-device. Block uses the
                  whole volume.
                enum:
                - Filesystem
                - Block
                type: string
              staleNodeTimeout:
                default: 1h
                description: How long the slot of a deleted Node is kept.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms,
                    1m30s or 24h
                  rule: >-
                    self.matches('^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$')
                    && duration(self) > duration('0s')
              watchdogTimeout:
                description: >-
                  A cap on the everyday watchdog timeout, which is otherwise a quarter of
                  sbdTimeoutSeconds. A killed agent has that long to return.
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
            - message: set only one of sharedStorageClass and sharedStoragePVC
              rule: "!(has(self.sharedStorageClass) && has(self.sharedStoragePVC))"
          status:
            description: What is protected, and why the rest is not.
            nullable: true
            properties:
              armedNodes:
                default: 0
                description: The nodes whose watchdogs are armed.
                format: uint
                minimum: 0.0
                type: integer
              claimName:
                description: The claim that holds the SBD device.
                nullable: true
                type: string
              conditions:
                default: []
                description: >-
                  Ready (every selected node is protected), DaemonSetReady, SharedStorageReady,
                  PowerFencingReady, SelectorOverlap and Storm.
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
                description: What detect-only mode has seen.
                nullable: true
                properties:
                  worstApiStall:
                    default: ""
                    description: The longest that a node tried in vain to reach the API.
                    type: string
                  worstStallOfBoth:
                    default: ""
                    description: >-
                      The longest that a node reached neither. Choose sbdTimeoutSeconds well above
                      this.
                    type: string
                  worstStorageStall:
                    default: ""
                    description: The longest that a node went without reaching the device.
                    type: string
                  wouldHaveFenced:
                    default: []
                    description: The last 20 boots that would have been fenced, each with the cause.
                    items:
                      type: string
                    type: array
                type: object
              deviceUUID:
                description: The UUID in the device's header. Agents refuse any other device.
                nullable: true
                type: string
              effective:
                description: The timings in effect, after defaults and clamping.
                nullable: true
                properties:
                  iotimeout:
                    description: When a write to the device counts as late.
                    type: string
                  peerCheckInterval:
                    description: How often an observer reads the slots.
                    type: string
                  sbdTimeoutSeconds:
                    description: How long a node lives without a witness, if its watchdog counts single seconds.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  sbdUpdateInterval:
                    description: How often a node writes its slot.
                    type: string
                  watchdogTimeout:
                    description: The everyday watchdog timeout that agents ask for.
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
                  From a node's death to the release of its workloads, for the slowest watchdog
                  in use.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              observers:
                description: The nodes whose agents watch the others.
                items:
                  type: string
                type: array
              protected:
                description: readyNodes/totalNodes.
                nullable: true
                type: string
              readyNodes:
                default: 0
                description: The nodes whose death could be proven.
                format: uint
                minimum: 0.0
                type: integer
              totalNodes:
                default: 0
                description: The nodes that belong to this config.
                format: uint
                minimum: 0.0
                type: integer
              unprotected:
                description: The first 20 nodes that are not protected.
                items:
                  properties:
                    message:
                      description: The cause, and the way out.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: The cause, as one word.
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
