# For a cluster with no way out: what is not in the cache fails at once, instead of timing out.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: study
    behavior: merge
    literals: [HF_HUB_OFFLINE=1]
