# Over least.yaml.
database: postgres://hutch@db.test/hutch
secrets:
  databaseURL: {name: ""}
  databasePassfile: {name: operators}
  blobsKey: {name: operators}
tls: {secretName: tls, serverName: api.test}
service: {port: 443}
console: {url: "https://console.test"}
previews: {url: "https://previews.test"}
metrics: {enabled: true}
network:
  open: [10.20.0.0/16]
  profiles:
    py.pi: ["pypi.test:443"]
  ceiling:
    deny: [billing.test]
  limits: {connections: 100, bytes_per_second: 100000000}
clusterRanges: [203.0.113.0/24, "2001:db8::/56"]
files:
  notes.txt: "two\n  lines"
replicas:
  settings:
    default_registry: 127.0.0.1:1
    default_idle_timeout: 1h
    insecure_registry: ["127.0.0.1:1"]
    requests_per_second: 1000000
  env: [{name: HUTCH_LOG_FORMAT, value: json}]
nodes:
  drainSeconds: 90
  labels: {pool: big}
  settings: {runtime: gvisor, memory_budget: 4096, pool_mib: 0}
networkPolicy:
  apiFrom: [{namespaceSelector: {matchLabels: {team: agents}}}]
  nodeEgress: [{to: [{ipBlock: {cidr: 10.20.0.0/16}}]}]
