{{- if .Values.networkPolicy.enabled -}}
{{- $policy := .Values.networkPolicy -}}
{{- $pods := dict -}}
{{- range list "replica" "node" "join-token" -}}
{{- $_ := set $pods . (dict "matchLabels" (include "hutch.selector" (list $ .) | fromYaml) | toJson) -}}
{{- end -}}
# A replica's egress is left open: it reaches the database, S3, registries and webhooks' receivers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hutch.metadata" (list . "replica" "-replica") | nindent 2 }}
spec:
  podSelector: {{ $pods.replica }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 8081}, {port: 8082}]
      from: {{ toJson $policy.apiFrom }}
    - ports: [{port: 8080}]
      from:
        - podSelector: {{ get $pods "join-token" }}
    - ports: [{port: 7443}]
      from:
        - podSelector: {{ $pods.replica }}
        - podSelector: {{ $pods.node }}
    {{- if and .Values.metrics.enabled $policy.metricsFrom }}
    - ports: [{port: 9464}]
      from: {{ toJson $policy.metricsFrom }}
    {{- end }}
---
{{- $closed4 := list "10.0.0.0/8" "100.64.0.0/10" "169.254.0.0/16" "172.16.0.0/12" "192.168.0.0/16" }}
{{- $closed6 := list "fc00::/7" "fe80::/10" }}
{{- range .Values.clusterRanges }}
{{- if contains ":" . }}{{ $closed6 = append $closed6 . }}{{ else }}{{ $closed4 = append $closed4 . }}{{ end }}
{{- end }}
# Sandboxes' connections leave from the node's pod, so this stands behind the gateway's own refusals.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hutch.metadata" (list . "node" "-node") | nindent 2 }}
spec:
  podSelector: {{ $pods.node }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 7443}]
      to:
        - podSelector: {{ $pods.replica }}
    # To any address, since a cluster's resolver may be a pod, or a cache on the machine.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson (uniq $closed4) }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson (uniq $closed6) }}}
    {{- with $policy.nodeEgress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
