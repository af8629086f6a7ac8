# Generated from the types in api/ by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagebasedremediationtemplates.storage-based-remediation.medik8s.io
spec:
  group: storage-based-remediation.medik8s.io
  names:
    categories:
    - sbd
    kind: StorageBasedRemediationTemplate
    plural: storagebasedremediationtemplates
    shortNames:
    - sbrt
    singular: storagebasedremediationtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.reason
      name: Reason
      type: string
    - jsonPath: .spec.template.spec.timeoutSeconds
      name: Timeout
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What Node Health Check copies into each StorageBasedRemediation that it creates.
        properties:
          spec:
            default: {}
            description: What each remediation is made from.
            properties:
              template:
                default:
                  spec:
                    action: Fence
                    passive: false
                    reason: NodeUnresponsive
                    timeoutSeconds: 60
                description: The remediation to make.
                properties:
                  spec:
                    default:
                      action: Fence
                      passive: false
                      reason: NodeUnresponsive
                      timeoutSeconds: 60
                    description: The remediation's spec. It may be empty.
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
                type: object
                x-kubernetes-validations:
                - message: "a template may not hold confirmPoweredOff: only a person can say that one machine is off"
                  rule: "!has(self.spec.confirmPoweredOff)"
                - message: "a template may not hold nodeName or bootID: it serves every node"
                  rule: "!has(self.spec.bootID) && self.spec.?nodeName.orValue('') == ''"
            type: object
          status:
            description: Nothing acts on a template, so this stays empty.
            nullable: true
            properties:
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
            type: object
        title: StorageBasedRemediationTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
