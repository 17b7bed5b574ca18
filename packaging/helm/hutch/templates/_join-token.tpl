{{/* The spec of both the Job and the CronJob's. */}}
{{- define "hutch.mintJob" -}}
{{- $name := include "hutch.name" . -}}
{{- $service := printf "%s.%s.svc" $name .Release.Namespace -}}
backoffLimit: 10
activeDeadlineSeconds: 1800
template:
  metadata:
    labels: {{- include "hutch.labels" (list . "join-token") | nindent 6 }}
  spec:
    {{- include "hutch.pod" (list . .Values.replicas) | nindent 4 }}
    serviceAccountName: {{ $name }}-join-token
    restartPolicy: OnFailure
    securityContext: {{- include "hutch.restrictedPod" . | nindent 6 }}
    containers:
      - name: mint
        {{- include "hutch.image" . | nindent 8 }}
        command: [bash, -c, {{ .Files.Get "files/mint-token.sh" | toJson }}]
        env:
          - {name: API_ADDRESS, value: "{{ $service }}:{{ int .Values.service.port }}"}
          - {name: API_URL, value: "{{ empty .Values.tls.secretName | ternary "http" "https" }}://{{ .Values.tls.serverName | default $service }}"}
          - {name: EXPIRES_IN, value: {{ quote .Values.joinTokens.expiresIn }}}
          - {name: NAMESPACE, value: {{ quote .Release.Namespace }}}
          - {name: TOKEN_SECRET, value: {{ $name }}-join-token}
          - {name: SECRETS, value: /run/secrets/hutch}
          - {name: ACCOUNT, value: /run/secrets/account}
        securityContext: {{- include "hutch.restrictedContainer" . | nindent 10 }}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 64Mi}
        volumeMounts:
          - {name: secrets, mountPath: /run/secrets/hutch, readOnly: true}
          - {name: account, mountPath: /run/secrets/account, readOnly: true}
    volumes:
      - name: secrets
        projected:
          defaultMode: 0440
          sources:
            {{- include "hutch.secretFile" (list .Values.secrets.adminToken "admin-token") | nindent 12 }}
            {{- with .Values.tls.secretName }}
            - secret: {name: {{ quote . }}, optional: true, items: [{key: ca.crt, path: ca.crt}]}
            {{- end }}
      - name: account
        projected:
          defaultMode: 0440
          sources:
            - serviceAccountToken: {path: token, expirationSeconds: 600}
            - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end -}}
