{{- $role := list . "replica" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "hutch.metadata" (append $role "") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "hutch.selector" $role | nindent 4 }}
  ports:
    - {name: api, port: {{ int .Values.service.port }}, targetPort: api}
    {{- range $name := list "console" "previews" }}
    {{- if (get $.Values $name).url }}
    - {name: {{ $name }}, port: {{ int (get $.Values $name).port }}, targetPort: {{ $name }}}
    {{- end }}
    {{- end }}
---
# A node finds one replica here, and learns the others' addresses from it.
apiVersion: v1
kind: Service
metadata: {{- include "hutch.metadata" (append $role "-cluster") | nindent 2 }}
spec:
  selector: {{- include "hutch.selector" $role | nindent 4 }}
  ports:
    - {name: cluster, port: 7443, targetPort: cluster}
