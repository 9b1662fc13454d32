# A GPU quota for the component `kueue`, on a cluster that has none. Its administrator applies it
# once. No overlay includes it, so that starting a study never changes the quota.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: studies
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: study}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    # Kueue admits a job only if the queue covers every resource that its pods ask for.
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: studies
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 16}  # Set this to the GPUs that you have.
            - {name: cpu, nominalQuota: 10000}  # These two are too large to hold a job back.
            - {name: memory, nominalQuota: 100Ti}
---
# Any node. The head shares this flavor, so node labels here would put it on a GPU node.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: studies
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent-study
value: 1000
description: Preempts studies that name no priority class.
