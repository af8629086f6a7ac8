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
          Removes the etcd members of retired machines. It is honoured only in the
          operator's namespace.
        properties:
          spec:
            description: The etcd to look after, and who says that a machine is retired.
            properties:
              dryRun:
                default: false
                description: Remove nothing, and show what would be removed.
                type: boolean
              endpoints:
                description: "Client URLs, such as https://10.0.0.1:2379. Name several: the other members are found through any that answers."
                items:
                  maxLength: 512
                  pattern: ^https://[^/\s]+/?$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              gracePeriod:
                default: 10m
                description: How long a member must have been unreachable, on the operator's own clock.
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
                description: Ask an HTTP inventory which machines are retired, in place of that list.
                nullable: true
                properties:
                  absentMeansRetired:
                    default: false
                    description: >-
                      Take a machine that is not listed for retired, as with a cloud that forgets
                      deleted ones.
                    type: boolean
                  itemsPath:
                    default: ""
                    description: >-
                      A JSON pointer to the list of machines, such as /droplets. The whole answer if
                      empty.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  namePath:
                    default: /name
                    description: A JSON pointer, within a machine, to its name or address.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  retiredStates:
                    default:
                    - retired
                    description: The states of a machine that is gone for good.
                    items:
                      type: string
                    maxItems: 16
                    type: array
                  secretName:
                    description: >-
                      A Secret in this namespace with a bearer token in token, the server's CA in
                      ca.crt, or both.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  statePath:
                    default: /state
                    description: A JSON pointer, within a machine, to its state.
                    maxLength: 253
                    pattern: ^(/.*)?$
                    type: string
                  url:
                    description: >-
                      A GET of it must return JSON that lists every machine of etcd, in one page of
                      up to 4 MiB.
                    maxLength: 2048
                    pattern: ^https?://\S+$
                    type: string
                required:
                - url
                type: object
              minimumMembers:
                default: 3
                description: The fewest voting members that a removal may leave.
                format: uint8
                maximum: 15.0
                minimum: 2.0
                type: integer
              nodeLabel:
                description: >-
                  A Node label that holds its member's name or id. Members also match Nodes by
                  name and by peer address.
                maxLength: 317
                nullable: true
                pattern: >-
                  ^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              retired:
                default: []
                description: "The machines that are gone for good: each a member's id, name or peer address."
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                type: array
              secretName:
                default: sbd-etcd
                description: A Secret in this namespace with ca.crt, tls.crt and tls.key.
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
            description: Each member, and why it is kept.
            nullable: true
            properties:
              conditions:
                default: []
                description: "Ready: etcd has a quorum, the source of truth answers, and no member is stale."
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
                description: Healthy members/all members.
                nullable: true
                type: string
              members:
                description: Empty while etcd cannot be read.
                items:
                  properties:
                    healthy:
                      description: It has served a read that needed a quorum.
                      type: boolean
                    id:
                      description: In hexadecimal, as etcdctl shows it.
                      type: string
                    message:
                      description: The same, with the way out.
                      type: string
                    name:
                      description: Empty until it has started.
                      type: string
                    node:
                      description: The Node that it matches.
                      nullable: true
                      type: string
                    reason:
                      description: Why it is kept, as one word.
                      type: string
                    stale:
                      description: It has no Node, and cannot be reached.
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
                  The last 20 members that were removed, and earlier ones that spec.retired still
                  names.
                items:
                  properties:
                    at:
                      description: When it was removed, or when its removal began.
                      format: date-time
                      type: string
                    id:
                      description: The member's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    spent:
                      description: The entries of spec.retired that named it. They retire no later member.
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
                  The members whose removal has begun. Their entries of spec.retired retire no
                  other member.
                items:
                  properties:
                    at:
                      description: When it was removed, or when its removal began.
                      format: date-time
                      type: string
                    id:
                      description: The member's id.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    spent:
                      description: The entries of spec.retired that named it. They retire no later member.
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
