# values.schema.json describes every value; docs/kubernetes.md shows them in use.

# sidecar:    a Deployment of `agent`, with umcp beside it
# standalone: a Deployment of umcp behind a Service
# embedded:   no pods; your own chart includes the named templates
mode: sidecar
fullnameOverride: ""

image:
  repository: umcp
  tag: "" # the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent

# umcp's config file. While this and existingConfigMap are empty, the pod runs `umcp demo`.
config: {}
# Reviewed tool definitions: --set-file lock=umcp.lock
lock: ""
# A ConfigMap of yours with the key umcp.yaml, in place of `config` and `lock`.
existingConfigMap: ""
# Existing Secrets. Each is mounted at /run/secrets/<name>, in the umcp container only.
secrets: []

logLevel: info
port: 8787
path: /mcp
adminPort: 9464
listenAddress: 0.0.0.0 # "::" on an IPv6 cluster
drainSeconds: 25

otlp:
  endpoint: "" # such as http://otel-collector.observability:4318
  protocol: http/protobuf
  serviceName: umcp
  sampleRatio: 1
  resourceAttributes: {}

# The rest of the umcp container.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    # Three times config.server.maxBytesInFlight (128MiB), and 10,000 open streams. Add what stdio providers need.
    memory: 1Gi
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
storage:
  tmp: 64Mi
  home: 1Gi
env: []
volumeMounts: []
volumes: []

# The Deployment and its pod, in the sidecar and standalone modes.
strategy:
  rollingUpdate:
    maxUnavailable: 0
pod:
  labels: {}
  annotations: {}
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  imagePullSecrets: []
  serviceAccountName: ""
  automountServiceAccountToken: false
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

agent:
  replicas: 1
  shutdownSeconds: 30
  # Runs while container.image is empty: a shell loop that calls a tool every ten seconds.
  standInImage: busybox:1.37
  # Your agent, as a Kubernetes container. It finds umcp's address in UMCP_URL.
  container:
    name: agent
    image: ""
    securityContext:
      runAsUser: 1000
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]

standalone:
  replicas: 2
  shutdownDelaySeconds: 5
  allowedHosts: [] # beside the Service's own names
  auth:
    enabled: true
    existingSecret: "" # each of its keys is a valid token; if empty, the chart makes one
    key: token # the one that `helm test` uses
  service:
    type: ClusterIP
    annotations: {}
    sessionAffinity: ClientIP
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCPU: 500m

monitoring:
  scrapeAnnotations: true
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    runbookUrl: docs/runbook.md
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

networkPolicy:
  enabled: false
  metricsFrom:
    - namespaceSelector: {}
  agentsFrom:
    - podSelector: {}
  ingress: []
  egress: []

# The call that `helm test` and the stand-in agent make. With a config and no tool named,
# the test connects to each provider and the stand-in lists the tools.
test:
  tool: ""
  arguments: {}
