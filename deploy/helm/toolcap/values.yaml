image:
  # Required: the repository to which you pushed the image of toolcap's Dockerfile.
  repository: ''
  # The default is the chart's appVersion. It may end with @sha256:DIGEST.
  tag: ''
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of the rules file: --set-file rules=toolcap.yaml. The default is files/rules.yaml.
# rules: |
#   rules:
#     - { name: calls, limit: 100, window: 1h }

# Runs `toolcap check` in a Pod first, so that invalid rules fail the install or upgrade.
checkRules: true

# An existing Secret with these keys:
#   token                   required, unless tls.requireClientCertificate
#   redis-url               required, unless redis.enabled
#   redis-password          required with redis.enabled
#   admin-token, viewer-token, sentinel-password, webhook-secret: optional
existingSecret: toolcap

replicaCount: 2
# Each worker uses up to one core and 192Mi: raise `resources` with it.
workers: 1
# More flags for `toolcap serve`, such as --store-timeout=200ms.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests: { cpu: 500m, memory: 192Mi }
  # The CPU limit exceeds one core per worker, because throttling would delay decisions.
  limits: { cpu: 2, memory: 512Mi }
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

tls:
  # An existing Secret with tls.crt and tls.key, for gRPC, HTTP and the proxy.
  existingSecret: ''
  # Requires client certificates signed by that Secret's ca.crt, also at the proxy.
  requireClientCertificate: false

# Applies if the rules have a `proxy` section. The proxy has its own Service, so that exposing it does not
# expose the decision and admin APIs.
proxy:
  # An existing Secret with a key for each `api_key_env` in the rules.
  existingSecret: toolcap-upstreams
  service:
    type: ClusterIP
    annotations: {}

# One Redis with a persistent volume, and no failover: calls follow `on_store_failure` while it restarts.
redis:
  enabled: false
  image: redis:8-alpine
  # Keep it at about half the memory limit: rewriting the append-only file can double the memory in use.
  maxmemory: 256mb
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 512Mi }
  storage:
    size: 2Gi
    # The default is the cluster's default class.
    className: ''

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Each list has the NetworkPolicy peers that may connect. An empty list allows none.
networkPolicy:
  enabled: true
  # gRPC and HTTP: Pods in this namespace. Add your gateway's namespace.
  apiFrom:
    - podSelector: {}
  # Any client, because the proxy authenticates each request.
  proxyFrom:
    - namespaceSelector: {}
    - ipBlock: { cidr: 0.0.0.0/0 }
    - ipBlock: { cidr: '::/0' }
  # Pods in any namespace.
  metricsFrom:
    - namespaceSelector: {}

# These two need the Prometheus Operator. Set the `labels` that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to omit, such as ToolcapManyRefusals.
  disabledAlerts: []
