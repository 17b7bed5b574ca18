# docs/kubernetes.md has the steps. What is marked "required" has no default.

# From `make image`. The repository is required, and so is the tag or the digest.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: s3://BUCKET/PREFIX?endpoint=URL&region=REGION
blobs: ""
# postgres://USER@HOST/DATABASE, with no password. Leave it out if secrets.databaseURL is given.
database: ""

# Each is a key of a Secret that you have made, in the release's namespace. Several may name the same Secret.
secrets:
  # One of these two is required: the whole URL, or a passfile for `database`.
  databaseURL: {name: "", key: database-url}
  databasePassfile: {name: "", key: pgpass}
  # Required: the lines AWS_ACCESS_KEY_ID=... and AWS_SECRET_ACCESS_KEY=...
  blobsCredentials: {name: "", key: blobs-credentials}
  # Required: 64 hex digits.
  secretsKey: {name: "", key: secrets-key}
  # Required: 32 or more visible characters.
  adminToken: {name: "", key: admin-token}
  # 64 hex digits, which encrypt what goes to S3.
  blobsKey: {name: "", key: blobs-key}
  # A token from `hutch node token`. With it, the chart has no job that mints them.
  joinToken: {name: "", key: token}

# Of the API, the console and previews. Without it they are plain HTTP. Nodes always use mutual TLS.
tls:
  # A Secret with tls.crt, tls.key and, for a private authority, ca.crt.
  secretName: ""
  # A name in the certificate, for the job to check. By default it is the Service's: NAME.NAMESPACE.svc.
  serverName: ""

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# Each gets a port of the Service once it has the URL by which browsers reach that port.
console: {url: "", port: 8081}
previews: {url: "", port: 8082}

# The replicas' port 9464, with no token.
metrics:
  enabled: false

# The table [network] of the configuration file, for replicas and nodes alike.
network: {}
# Private ranges are closed to sandboxes already. List those of your pods, Services and machines that are not private.
clusterRanges: []
# No sandbox may look up a name below it, unless this is "".
clusterDomain: cluster.local
# Whether a pod's first address is IPv6.
ipv6: false
# Files for /etc/hutch that are no secret, by name: an authority for network.ca_file, or for the database's sslrootcert.
files: {}

replicas:
  count: 2
  # Keys of the configuration file, such as node_timeout: 1m
  settings: {}
  env: []
  # The limit of the data folder, which holds uploads and caches.
  scratchSize: 20Gi
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

nodes:
  # How long a pod that is told to stop may take to move its sandboxes. Those that are left end with it.
  drainSeconds: 600
  maxUnavailable: 1
  # On each machine. By default it is /var/lib/hutch-nodes/NAMESPACE/NAME.
  hostPath: ""
  # For `hutch create --node-selector`.
  labels: {}
  # Keys of the configuration file, such as memory_budget: 49152
  settings: {}
  env: []
  # These are for the process alone. What sandboxes may use is the setting memory_budget.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # An eviction would end the machine's sandboxes. Some clusters allow this class only with a ResourceQuota.
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

# The job runs at install, and then on this schedule. A token has to outlast the gap.
joinTokens:
  schedule: "17 * * * *"
  expiresIn: 3h

networkPolicy:
  enabled: true
  # Peers that may reach the API, the console and previews. None means all.
  apiFrom: []
  # Peers that may read the metrics.
  metricsFrom:
    - podSelector: {}
  # Nodes reach the replicas, DNS and public addresses. Add egress rules for a private S3, a proxy, and network.open.
  nodeEgress: []
