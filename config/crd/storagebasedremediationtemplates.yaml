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
        description: >-
          The template from which Node Health Check creates a StorageBasedRemediation for
          an unhealthy node.
        properties:
          spec:
            default: {}
            description: The template for each remediation.
            properties:
              template:
                default:
                  spec:
                    action: Fence
                    passive: false
                    reason: NodeUnresponsive
                    timeoutSeconds: 60
                description: The remediation to create.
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
                        description: "What to do. Fence ends the node's current boot. Degrade cordons and marks the Node, and Report only emits an Event: neither of those two isolates the node. It cannot be changed."
                        enum:
                        - Fence
                        - Degrade
                        - Report
                        type: string
                      bootID:
                        description: >-
                          If set, the node is fenced only if its status.nodeInfo.bootID has this value.
                          It cannot be changed.
                        maxLength: 36
                        nullable: true
                        pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                        type: string
                      confirmPoweredOff:
                        description: >-
                          Declares that the machine is powered off, for when its death cannot be proven.
                          Set it to the value of status.bootID. If the machine is still running, its
                          workloads will run twice. The declaration is rejected if the kubelet still renews its
                          Lease.
                        maxLength: 36
                        nullable: true
                        pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                        type: string
                      nodeName:
                        description: >-
                          The node to fence. The default is the annotation
                          remediation.medik8s.io/node-name, or else the name of this resource. It cannot be changed.
                        maxLength: 253
                        nullable: true
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$
                        type: string
                      passive:
                        default: false
                        description: >-
                          If true, the workloads are released if the node is proven dead, but the node is
                          never reset to get that proof. It cannot be changed.
                        type: boolean
                      reason:
                        default: NodeUnresponsive
                        description: Why the remediation was requested. It is only for information.
                        enum:
                        - HeartbeatTimeout
                        - NodeUnresponsive
                        - ManualFencing
                        type: string
                      timeoutSeconds:
                        default: 60
                        description: >-
                          How long to wait after a proof of death was due, before reporting failure. A
                          timeout never counts as a proof.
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
            description: No controller acts on a template, so its status stays empty.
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
