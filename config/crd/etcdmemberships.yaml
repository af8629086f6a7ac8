# Generated from the types in api/ by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdmemberships.storage-based-remediation.medik8s.io
spec:
  group: storage-based-remediation.medik8s.io
  names:
    categories:
    - sbd
    kind: EtcdMembership
    plural: etcdmemberships
    shortNames:
    - sbdetcd
    singular: etcdmembership
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.healthy
      name: Healthy
      type: string
    - jsonPath: .spec.dryRun
      name: Dry-Run
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Removes the etcd members of retired machines. It has no effect outside the
          operator's namespace.
        properties:
          spec:
            description: Which etcd cluster to manage, and how to learn that a machine is retired.
            properties:
              dryRun:
                default: false
                description: If true, no member is removed, and the status shows which would be.
                type: boolean
              endpoints:
                description: >-
                  Client URLs of etcd, such as https://10.0.0.1:2379. List several. The other
                  members are found through any one that answers.
                items:
                  maxLength: 512
                  pattern: ^https://[^/\s]+/?$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              gracePeriod:
                default: 10m
                description: >-
                  How long a member must be unreachable before it is removed, by the operator's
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
              inventory:
                description: >-
                  An HTTP inventory that says which machines are retired, to use instead of
                  retired.
                nullable: true
                properties:
                  absentMeansRetired:
                    default: false
                    description: >-
                      Whether a machine that is not listed counts as retired. Set it for a cloud that
                      does not list deleted machines.
                    type: boolean
                  itemsPath:
                    default: ""
                    description: >-
                      A JSON pointer to the list of machines, such as /droplets. If it is empty, the
                      whole response is the list.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  namePath:
                    default: /name
                    description: A JSON pointer to the name or address within a machine's entry.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  retiredStates:
                    default:
                    - retired
                    description: The states which mean that a machine is permanently gone.
                    items:
                      type: string
                    maxItems: 16
                    type: array
                  secretName:
                    description: >-
                      The name of a Secret in this namespace. It may have a bearer token in token,
                      the server's CA certificate in ca.crt, or both.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  statePath:
                    default: /state
                    description: A JSON pointer to the state within a machine's entry.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  url:
                    description: >-
                      The URL to GET. It must return JSON that lists every etcd machine, in one page
                      of up to 4 MiB.
                    maxLength: 2048
                    pattern: ^https?://\S+$
                    type: string
                required:
                - url
                type: object
              minimumMembers:
                default: 3
                description: The minimum number of voting members that must remain after a removal.
                format: uint8
                maximum: 15.0
                minimum: 2.0
                type: integer
              nodeLabel:
                description: >-
                  The key of a Node label that holds the name or ID of the Node's etcd member.
                  Members are also matched to Nodes by name and by peer address.
                maxLength: 317
                nullable: true
                pattern: >-
                  ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              retired:
                default: []
                description: >-
                  The machines that are permanently gone. Each entry is a member's ID, name or
                  peer address.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              secretName:
                default: sbd-etcd
                description: >-
                  The name of a Secret in this namespace that has etcd client credentials in
                  ca.crt, tls.crt and tls.key.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - endpoints
            type: object
            x-kubernetes-validations:
            - message: set only one of retired and inventory
              rule: "!(has(self.inventory) && size(self.retired) > 0)"
          status:
            description: The members of etcd, and why each one is kept.
            nullable: true
            properties:
              conditions:
                default: []
                description: "The only condition is Ready: etcd has a quorum, the list of retired machines can be read, and no member is stale."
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
              healthy:
                description: The number of healthy members and of all members, such as 2/3.
                nullable: true
                type: string
              members:
                description: The members of etcd. The list is empty while etcd cannot be read.
                items:
                  properties:
                    healthy:
                      description: Whether the member has served a read that needs a quorum.
                      type: boolean
                    id:
                      description: The member's ID in hexadecimal, as etcdctl shows it.
                      type: string
                    message:
                      description: Why the member is kept, and what to do about it.
                      type: string
                    name:
                      description: The member's name. It is empty until the member has started.
                      type: string
                    node:
                      description: The Node that the member runs on, if one matches.
                      nullable: true
                      type: string
                    reason:
                      description: Why the member is kept, as one word.
                      type: string
                    stale:
                      description: Whether the member has no Node and cannot be reached.
                      type: boolean
                  required:
                  - healthy
                  - id
                  - message
                  - name
                  - reason
                  - stale
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              removed:
                description: >-
                  The last 20 members that were removed, and any earlier ones that spec.retired
                  still names.
                items:
                  properties:
                    at:
                      description: When the member was removed, or when its removal began.
                      format: date-time
                      type: string
                    id:
                      description: The member's ID.
                      type: string
                    name:
                      description: The member's name.
                      type: string
                    spent:
                      description: >-
                        The entries of spec.retired that named this member. They cannot retire a later
                        member.
                      items:
                        type: string
                      type: array
                  required:
                  - at
                  - id
                  - name
                  type: object
                type: array
              removing:
                description: >-
                  The members whose removal has begun. The entries of spec.retired that name them
                  cannot retire another member.
                items:
                  properties:
                    at:
                      description: When the member was removed, or when its removal began.
                      format: date-time
                      type: string
                    id:
                      description: The member's ID.
                      type: string
                    name:
                      description: The member's name.
                      type: string
                    spent:
                      description: >-
                        The entries of spec.retired that named this member. They cannot retire a later
                        member.
                      items:
                        type: string
                      type: array
                  required:
                  - at
                  - id
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        title: EtcdMembership
        type: object
    served: true
    storage: true
    subresources:
      status: {}
