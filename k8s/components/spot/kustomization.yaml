# Workers run on spot nodes, and all else is kept off them. The labels are those of GKE, EKS,
# Karpenter and AKS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
                - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
                - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
                - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/-
        value: {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
      - op: add
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/-
        value: {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
  - target: {kind: Deployment|StatefulSet}
    patch: |
      - op: add
        path: /spec/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                    - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
replacements:
  - source: {kind: Deployment, name: mlflow, fieldPath: spec.template.spec.affinity.nodeAffinity}
    targets:
      - select: {kind: RayJob}
        fieldPaths:
          - spec.submitterPodTemplate.spec.affinity.nodeAffinity
          - spec.rayClusterSpec.headGroupSpec.template.spec.affinity.nodeAffinity
        options: {create: true}
