# The base with one component, and the images under their local names. Start yours from ../mine.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/kueue]
transformers: [../../wiring]
