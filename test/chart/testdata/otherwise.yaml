# Over least.yaml.
image:
  tag: ""
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [{name: registry}]
secrets:
  joinToken: {name: joining}
service: {type: LoadBalancer, annotations: {a: b}}
ipv6: true
clusterDomain: ""
network:
  ceiling: {allow: []}
  proxy: {url: "http://proxy.test:3128"}
replicas:
  count: 3
  settings:
    runtime_alias: {fc: qemu}
  podAnnotations: {a: b}
nodes:
  maxUnavailable: 10%
  hostPath: /srv/hutch
  priorityClassName: ""
  nodeSelector: {pool: sandboxes}
  tolerations: [{key: sandboxes, operator: Exists}]
  podAnnotations: {a: b}
networkPolicy: {enabled: false}
