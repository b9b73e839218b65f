# A hub name, or a path under /models.
model: ibm-granite/granite-3.1-1b-a400m-instruct

# 0: a replica is one pod, with a coordinator and a worker for each GPU that it needs.
# Above 0: a replica is a coordinator's pod and this many pods of workers.
workerPods: 0
# Each replica serves the whole model by itself.
replicas: 1

# Flags of `amoeba serve` for every pod, such as --max-seq-length=8192.
args: []
# Flags for the coordinators alone, such as --max-open-prompts=256.
serverArgs: []
# Further variables, as in a container's `env`.
env: []

image:
  repository: amoeba
  # By default the chart's version, with -cuda if there are GPUs and else -cpu.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For each pod that runs workers. Threads and the default budget follow the limits.
gpus: 0
resources:
  requests:
    cpu: 2
  limits:
    memory: 8Gi
# The size of /dev/shm. NCCL may need 40 MiB for each direction of each pair of GPUs.
sharedMemory: 4Gi
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""

# For a coordinator that has a pod of its own.
coordinator:
  resources:
    requests:
      cpu: 1
    limits:
      memory: 2Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Volume sources, such as {persistentVolumeClaim: {claimName: models}}.
volumes:
  # /models, where hub models are cached too. By default, each pod downloads its own copy.
  models: {}
  # /offload, for --offload-dir. By default there is none.
  offload: {}

secrets:
  # A Secret of yours with the keys api-key, worker-token and, if need be, hub-token.
  existing: ""
  # Otherwise the chart makes one. A key or worker token that is empty is random.
  apiKey: ""
  workerToken: ""
  hubToken: ""

# How long a pod may take to download the model and start.
startupSeconds: 3600
# How long open requests may go on once a pod is told to stop.
drainSeconds: 25

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may reach the APIs and the metrics, as in a rule's `from`. By default, all.
  clients: []

autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  # The average queue of a replica, above which more are added.
  queuedSequences: 8

monitoring:
  # Needs the Prometheus Operator.
  podMonitor: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For both, if your Prometheus or Grafana selects by label.
  labels: {}

podLabels: {}
podAnnotations: {}
