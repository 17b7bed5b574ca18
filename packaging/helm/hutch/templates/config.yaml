apiVersion: v1
kind: ConfigMap
metadata: {{- include "hutch.metadata" (list . "config" "") | nindent 2 }}
data:
  replica.toml: | {{- include "hutch.config" (list . .Values.replicas) | trim | nindent 4 }}
  node.toml: | {{- include "hutch.config" (list . .Values.nodes) | trim | nindent 4 }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
