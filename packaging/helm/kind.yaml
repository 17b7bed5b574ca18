# Values for the steps for Kind in docs/kubernetes.md.
image: {repository: localhost/hutch, tag: kind, pullPolicy: Never}
blobs: s3://hutch/kind?endpoint=http://s3.hutch.svc:8333
secrets:
  databaseURL: {name: hutch-secrets}
  blobsCredentials: {name: hutch-secrets}
  secretsKey: {name: hutch-secrets}
  adminToken: {name: hutch-secrets}
nodes:
  # Each of Kind's machines sees all of the host's memory.
  settings: {memory_budget: 2048}
networkPolicy:
  nodeEgress:
    - to: [{podSelector: {matchLabels: {run: s3}}}]
