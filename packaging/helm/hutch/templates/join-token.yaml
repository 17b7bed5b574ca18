{{- if not .Values.secrets.joinToken.name -}}
{{- $metadata := include "hutch.metadata" (list . "join-token" "-join-token") -}}
{{- $name := print (include "hutch.name" .) "-join-token" -}}
{{- $job := include "hutch.mintJob" . -}}
# It is made empty here, since a Role cannot narrow the right to create to one name.
apiVersion: v1
kind: Secret
metadata: {{- $metadata | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# Not a hook: `helm install --wait` runs those once the nodes are ready, for which they need the token.
# A Job cannot be changed, so its name follows its content.
apiVersion: batch/v1
kind: Job
metadata: {{- include "hutch.metadata" (list . "join-token" (print "-join-token-" (sha256sum $job | trunc 8))) | nindent 2 }}
spec: {{- $job | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- $metadata | nindent 2 }}
spec:
  schedule: {{ quote .Values.joinTokens.schedule }}
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec: {{- $job | nindent 6 }}
{{- end }}
