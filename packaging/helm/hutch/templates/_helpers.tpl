{{/* Short enough for a CronJob's name, which may have 52 characters. */}}
{{- define "hutch.name" -}}
{{- $name := contains "hutch" .Release.Name | ternary .Release.Name (printf "%s-hutch" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* This and hutch.labels take a list: the root, and a component. */}}
{{- define "hutch.selector" -}}
app.kubernetes.io/name: hutch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "hutch.labels" -}}
{{ include "hutch.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Takes a list: the root, a component, and what follows the release's name. */}}
{{- define "hutch.metadata" -}}
name: {{ include "hutch.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "hutch.labels" (initial .) | nindent 2 }}
{{- end -}}

{{- define "hutch.image" -}}
{{- with .Values.image -}}
image: {{ printf "%s%s%s" .repository (empty .tag | ternary "" (print ":" .tag)) (empty .digest | ternary "" (print "@" .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}
{{- end -}}

{{/* What all pods have. Takes a list: the root, and the values of replicas or of nodes. */}}
{{- define "hutch.pod" -}}
automountServiceAccountToken: false
{{- /* Their variables would start with HUTCH_, as settings do. */}}
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
{{- with last . }}
priorityClassName: {{ quote .priorityClassName }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") .nodeSelector | toJson }}
tolerations: {{ toJson .tolerations }}
affinity: {{ toJson .affinity }}
{{- end }}
{{- end -}}

{{- define "hutch.restrictedPod" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "hutch.restrictedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* A source of a projected volume. Takes a list: one of the values' secrets, and the file's name. */}}
{{- define "hutch.secretFile" -}}
{{- if (first .).name -}}
- secret: {name: {{ quote (first .).name }}, items: [{key: {{ quote (first .).key }}, path: {{ last . }}}]}
{{- end -}}
{{- end -}}
