# Pre-trains on two workers of four GPUs each. It has not been run on a cluster.
# Before applying: name an image in which `pip install '.[gpu]'` was run, and put a prepared corpus and the
# recipe on a volume claimed as `training`, which all workers can write to and which supports flock.
# With the extra `s3` or `gcs`, URLs can take the place of that volume.
# For more workers, change `completions`, `parallelism` and the list in TF_CONFIG.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # When one worker goes, the others exit. All are replaced, and resume from the last checkpoint.
  backoffLimit: 100
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob  # a mistake in the settings, a full disk, too little GPU memory, or a loss that is not finite
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app: pretrain}
    spec:
      subdomain: pretrain
      restartPolicy: Never
      terminationGracePeriodSeconds: 600  # to finish a step and write a checkpoint
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: xlnet-ernie-gpu:0.2.0
          command: [xlnet-ernie, pretrain, /training/corpus]
          args:
            - --out=/training/runs/base
            - --recipe=/training/xlnet-base.yaml
            - --precision=mixed_float16
            - --accumulate=32
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["pretrain-0.pretrain:7070", "pretrain-1.pretrain:7070"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          ports:
            - {containerPort: 7070}
          resources:
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
            - {name: training, mountPath: /training}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: training}
        - name: shared-memory  # for NCCL
          emptyDir: {medium: Memory}
---
# Gives the workers their host names.
apiVersion: v1
kind: Service
metadata:
  name: pretrain
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: pretrain}
---
# A TensorFlow worker runs whatever is sent to its port, so only the other workers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pretrain
spec:
  podSelector:
    matchLabels: {app: pretrain}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: pretrain}
