# Where a RayJob names ConfigMaps, so that it gets their hashed names.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - kind: RayJob
        path: spec/rayClusterSpec/headGroupSpec/template/spec/volumes/configMap/name
      - kind: RayJob
        path: spec/rayClusterSpec/headGroupSpec/template/spec/containers/envFrom/configMapRef/name
      - kind: RayJob
        path: spec/rayClusterSpec/workerGroupSpecs/template/spec/containers/envFrom/configMapRef/name
