# Generated from the types in api/ by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagebasedremediations.storage-based-remediation.medik8s.io
spec:
  group: storage-based-remediation.medik8s.io
  names:
    categories:
    - sbd
    kind: StorageBasedRemediation
    plural: storagebasedremediations
    shortNames:
    - sbdremediation
    - sbdremediations
    - sbr
    singular: storagebasedremediation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.evidence.kind
      name: Evidence
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .spec.reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .status.bootID
      name: Boot
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Ends one boot of one node, proves that it has ended, and releases its workloads.
        properties:
          spec:
            default: {}
            description: What to fence. It may be empty, or absent.
            properties:
              action:
                default: Fence
                description: "Fence ends the boot. Degrade cordons and marks the Node, and Report only emits an Event: neither isolates anything. It cannot change."
                enum:
                - Fence
                - Degrade
                - Report
                type: string
              bootID:
                description: Fence only if the Node's status.nodeInfo.bootID is this. It cannot change.
                maxLength: 36
                nullable: true
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
              confirmPoweredOff:
                description: "Your word that the machine is off, for when no proof can be had: the boot id from status.bootID. If the machine still runs, its workloads will run twice. A kubelet that still renews its Lease vetoes it."
                maxLength: 36
                nullable: true
                pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                type: string
              nodeName:
                description: "The node to fence. If unset: the annotation remediation.medik8s.io/node-name, else this resource's name. It cannot change."
                maxLength: 253
                nullable: true
                pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                type: string
              passive:
                default: false
                description: >-
                  Release the node if it is proven dead, but never reset it to get that proof. It
                  cannot change.
                type: boolean
              reason:
                default: NodeUnresponsive
                description: Why, for the record.
                enum:
                - HeartbeatTimeout
                - NodeUnresponsive
                - ManualFencing
                type: string
              timeoutSeconds:
                default: 60
                description: >-
                  How long past the time that a proof was due before failure is reported. A
                  timeout is never a proof.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: "nodeName cannot change: create another remediation"
              rule: "has(self.nodeName) ? has(oldSelf.nodeName) && self.nodeName == oldSelf.nodeName : !has(oldSelf.nodeName)"
            - message: "bootID cannot change: create another remediation"
              rule: "has(self.bootID) ? has(oldSelf.bootID) && self.bootID == oldSelf.bootID : !has(oldSelf.bootID)"
            - message: "passive cannot change: create another remediation"
              rule: "has(self.passive) ? has(oldSelf.passive) && self.passive == oldSelf.passive : !has(oldSelf.passive)"
            - message: "action cannot change: create another remediation"
              rule: "has(self.action) ? has(oldSelf.action) && self.action == oldSelf.action : !has(oldSelf.action)"
            - message: passive and confirmPoweredOff go only with the action Fence
              rule: >-
                self.?action.orValue('Fence') == 'Fence' || !self.passive &&
                !has(self.confirmPoweredOff)
          status:
            description: "What has happened, and what is awaited. The times are for people: nothing is decided by them."
            nullable: true
            properties:
              acceptedAt:
                description: When the target boot was recorded.
                format: date-time
                nullable: true
                type: string
              beliedAt:
                description: When the kubelet was found running after the power was said to be off.
                format: date-time
                nullable: true
                type: string
              bootID:
                description: The boot that must end. No later boot is ever harmed for it.
                nullable: true
                type: string
              conditions:
                default: []
                description: >-
                  Processing, FencingInProgress, FencingSucceeded (the boot has ended), Ready and
                  Succeeded (its workloads are released), and OutlivedProof.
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
              escalatedAt:
                description: When it turned to the power, since the watchdog could give no proof.
                format: date-time
                nullable: true
                type: string
              evidence:
                description: How we know that the boot has ended.
                nullable: true
                properties:
                  bootID:
                    description: The boot that has ended.
                    type: string
                  detail:
                    description: What was seen.
                    type: string
                  kind:
                    description: "Silence: both witnesses stood still past the node's promise. LastWords: the node said that it had let go of its watchdog, and that has run out. NewBoot: the Node reports another boot. Confirmation: a person's word. PowerOff: a fence agent cut the power, and then found it off. FenceJob: the Job of your PodTemplate exited with 0."
                    enum:
                    - Silence
                    - LastWords
                    - NewBoot
                    - Confirmation
                    - PowerOff
                    - FenceJob
                    type: string
                  observer:
                    description: The node whose agent saw it.
                    nullable: true
                    type: string
                  provenAt:
                    description: When it was recorded.
                    format: date-time
                    type: string
                  silentSince:
                    description: When the observer last saw the node's promise change.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - bootID
                - detail
                - kind
                - provenAt
                type: object
              message:
                description: What is awaited, or what went wrong and the way out.
                nullable: true
                type: string
              nodeName:
                description: The target.
                nullable: true
                type: string
              nodeUID:
                description: The Node's UID when the request was accepted.
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              orderedAt:
                description: When it passed the brakes. The cordon and the order follow at once.
                format: date-time
                nullable: true
                type: string
              outlivedAt:
                description: When the kubelet was found running after the proof.
                format: date-time
                nullable: true
                type: string
              phase:
                description: A summary of reason. Failed turns to Succeeded if a proof comes late.
                enum:
                - Pending
                - Held
                - Fencing
                - Releasing
                - Succeeded
                - Failed
                - null
                nullable: true
                type: string
              pillWrittenAt:
                description: When an observer had written the poison pill to the device.
                format: date-time
                nullable: true
                type: string
              power:
                description: How cutting the power has gone.
                nullable: true
                properties:
                  agent:
                    description: The fence agent, unless a PodTemplate is used.
                    nullable: true
                    type: string
                  attempts:
                    default: 0
                    description: The tries so far.
                    format: int32
                    type: integer
                  config:
                    default: ""
                    description: The SBDConfig whose powerFencing is used.
                    type: string
                  endedAt:
                    description: When the outcome was known.
                    format: date-time
                    nullable: true
                    type: string
                  id:
                    description: The machine's fencing/id, if a PodTemplate is used.
                    nullable: true
                    type: string
                  job:
                    description: The last try's Job, as namespace/name. It keeps its log for a week.
                    nullable: true
                    type: string
                  outcome:
                    description: Unset while a try is under way or to come.
                    enum:
                    - Succeeded
                    - Failed
                    - null
                    nullable: true
                    type: string
                  problem:
                    description: What held up or failed the last try.
                    nullable: true
                    type: string
                  sequel:
                    description: What runs last, if the power went off.
                    nullable: true
                    properties:
                      endedAt:
                        description: When the outcome was known.
                        format: date-time
                        nullable: true
                        type: string
                      hook:
                        description: >-
                          The PodTemplate of fencing/after-hook. If unset, the fence agent turns the
                          power on.
                        nullable: true
                        type: string
                      outcome:
                        description: Unset until it has run.
                        enum:
                        - Succeeded
                        - Failed
                        - null
                        nullable: true
                        type: string
                      problem:
                        description: Why it failed.
                        nullable: true
                        type: string
                    type: object
                type: object
              reason:
                description: Exactly where it stands, as one word.
                nullable: true
                type: string
              rebootedAt:
                description: When the Node reported a new boot.
                format: date-time
                nullable: true
                type: string
              recoveredAt:
                description: When the node was back in service.
                format: date-time
                nullable: true
                type: string
              releasedAt:
                description: When the pods had been force-deleted and the Node tainted.
                format: date-time
                nullable: true
                type: string
              remaining:
                description: The first 20 pods and volumes that the released node still holds.
                items:
                  type: string
                type: array
              timedOutAt:
                description: When it reported failure for want of a proof.
                format: date-time
                nullable: true
                type: string
              vetoedAt:
                description: When the kubelet was found running after confirmPoweredOff.
                format: date-time
                nullable: true
                type: string
            type: object
        title: StorageBasedRemediation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
