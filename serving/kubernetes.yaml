# Before applying: push the image and name it below, and put the exported folder at <MODEL_NAME>/ on a volume
# claimed as `models` that every replica can mount. The memory figures are a starting point: allow 1 GB and
# four times your model's size, since a version holds its weights twice, and old and new versions overlap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: xlnet-ernie
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: xlnet-ernie}
  template:
    metadata:
      labels: {app: xlnet-ernie}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      terminationGracePeriodSeconds: 40 # longer than preStop and --drain-seconds together
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: xlnet-ernie:0.2.0
          # With no CPU limit, the server would take a thread for every core of the node.
          args: [--drain-seconds=25, --tensorflow_intra_op_parallelism=2]
          env:
            - {name: MODEL_NAME, value: sentiment}
            # For an API key. The probes need none, but Prometheus must then send it.
            # - {name: XLNET_ERNIE_API_KEY, valueFrom: {secretKeyRef: {name: xlnet-ernie, key: api-key}}}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
            - {name: health, containerPort: 8502} # plain HTTP, so the probes also work under TLS
          startupProbe:
            httpGet: {port: health, path: /health/ready}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {port: health, path: /health/ready}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not readiness: a restart would not bring back a model that was removed.
          livenessProbe:
            httpGet: {port: health, path: /health/live}
            periodSeconds: 15
            timeoutSeconds: 5
          lifecycle:
            # Time for the Service to stop sending requests before the ports close.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: xlnet-ernie
spec:
  selector: {app: xlnet-ernie}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest, appProtocol: http}
