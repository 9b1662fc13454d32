# The name, the labels `study` and maxReplicas are filled in from the ConfigMap `study`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: study
spec:
  entrypoint: bash /mnt/launch/launch.sh
  submissionMode: K8sJobMode
  shutdownAfterJobFinishes: true
  backoffLimit: 3  # Each retry gets a new Ray cluster, and resumes the study.
  # KubeRay retries a job whose submitter fails, but not one whose head is silent for 300 s.
  # So the submitter fails first, once and for all, and stays off the head's node if it can.
  submitterConfig: {backoffLimit: 0}
  submitterPodTemplate:
    metadata:
      labels: {role: submitter, study: study}
      annotations: &stays
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {role: head}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: study
          livenessProbe:
            exec:
              # It asks for the job, since a head that has been replaced is healthy but has none.
              command:
                - python
                - -c
                - |
                  import os, urllib.request as web
                  url = "http://{RAY_DASHBOARD_ADDRESS}/api/jobs/{RAY_JOB_SUBMISSION_ID}"
                  token = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
                  web.urlopen(web.Request(url.format_map(os.environ), headers=token), timeout=9)
            initialDelaySeconds: 60
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 9
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  rayClusterSpec:
    rayVersion: 2.61.0  # As in docker/requirements.txt, which a test enforces.
    authOptions: {mode: token}  # The operator makes the token, and hands it to every pod.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {memory: 1Gi}
      securityContext: *unprivileged
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", num-gpus: "0", dashboard-host: 0.0.0.0}
      template:
        metadata:
          labels: {role: head, study: study}
          annotations: *stays
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          securityContext: *user
          containers:
            - name: ray
              image: study
              envFrom:
                - configMapRef: {name: study}
              env:
                - {name: XDG_CACHE_HOME, value: /mnt/cache}
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
                - {name: MLFLOW_TRACKING_USERNAME, value: admin}
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom: {secretKeyRef: {name: passwords, key: mlflow}}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
              readinessProbe:
                httpGet: {path: /api/gcs_healthz, port: 8265}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 24
              livenessProbe: &alive
                httpGet: &raylet {path: /api/local_raylet_healthz, port: 52365}
                initialDelaySeconds: 30
                timeoutSeconds: 5
                failureThreshold: 60
              resources:
                requests: {cpu: "2", memory: 24Gi}
                limits: {memory: 24Gi}  # docs/kubernetes.md adds this up, for ViT-L.
              securityContext: *unprivileged
              volumeMounts:
                - &memory-mount {name: shared-mem, mountPath: /dev/shm}
                - &data-mount {name: data, mountPath: /mnt/data, readOnly: true}
                - &studies-mount {name: studies, mountPath: /mnt/studies}
                - {name: cache, mountPath: /mnt/cache}
                - {name: space, mountPath: /mnt/space}
                - {name: launch, mountPath: /mnt/launch}
          volumes:
            - &memory {name: shared-mem, emptyDir: {medium: Memory}}
            - &data {name: data, persistentVolumeClaim: {claimName: data}}
            - &studies {name: studies, persistentVolumeClaim: {claimName: studies}}
            - {name: cache, persistentVolumeClaim: {claimName: cache}}
            - {name: space, configMap: {name: space}}
            - {name: launch, configMap: {name: launch}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata:
            labels: {role: worker, study: study}
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: study
                readinessProbe: {httpGet: *raylet, timeoutSeconds: 5, failureThreshold: 12}
                livenessProbe: *alive
                resources:
                  requests: {cpu: "6", memory: 24Gi}
                  limits: {memory: 24Gi, nvidia.com/gpu: 1}
                securityContext: *unprivileged
                volumeMounts: [*memory-mount, *data-mount, *studies-mount]
            volumes: [*memory, *data, *studies]
