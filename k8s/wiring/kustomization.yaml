# Listed under `transformers` by every overlay, so that it runs after the overlay's own settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replacements.yaml]
