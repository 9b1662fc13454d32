apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {role: mlflow}
  ports: [{name: http, port: 5000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate}  # Its volume attaches to one node at a time.
  selector:
    matchLabels: {role: mlflow}
  template:
    metadata:
      labels: {role: mlflow}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would set MLFLOW_PORT to a URL.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: upgrade
          image: study-mlflow
          command: [mlflow, db, upgrade, $(MLFLOW_BACKEND_STORE_URI)]
          env:
            - &store {name: MLFLOW_BACKEND_STORE_URI, value: "postgresql+psycopg2://mlflow@postgres/postgres"}
            - &password
              name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: postgres}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: mlflow
          image: study-mlflow
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
          env:
            - *store
            - *password
            - {name: MLFLOW_ARTIFACTS_DESTINATION, value: /mnt/artifacts}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /mnt/config/auth.ini}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: mlflow}}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom: {secretKeyRef: {name: passwords, key: cookies}}
          ports: [{name: http, containerPort: 5000}]
          startupProbe:
            httpGet: &health {path: /health, port: 5000}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 10, failureThreshold: 12}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext: *unprivileged
          volumeMounts:
            - {name: artifacts, mountPath: /mnt/artifacts}
            - {name: config, mountPath: /mnt/config}
      volumes:
        - {name: artifacts, persistentVolumeClaim: {claimName: artifacts}}
        - {name: config, configMap: {name: mlflow}}
