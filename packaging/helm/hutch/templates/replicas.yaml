{{- $role := list . "replica" -}}
{{- $secrets := .Values.secrets -}}
{{- $scheme := empty .Values.tls.secretName | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hutch.metadata" (append $role "-replica") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas.count }}
  # Nodes have to learn of a new replica, and dial it, before an old one goes.
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "hutch.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hutch.labels" $role | nindent 8 }}
      annotations:
        checksum/config: {{ include "hutch.configSum" (list . .Values.replicas) | quote }}
        {{- if .Values.metrics.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- end }}
        {{- with .Values.replicas.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "hutch.pod" (list . .Values.replicas) | nindent 6 }}
      securityContext: {{- include "hutch.restrictedPod" . | nindent 8 }}
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hutch.selector" $role | nindent 14 }}
        {{- end }}
      initContainers:
        - name: templates
          {{- include "hutch.image" . | nindent 10 }}
          command: [/usr/share/hutch/copy-data, replica, /var/lib/hutch/data]
          securityContext: {{- include "hutch.restrictedContainer" . | nindent 12 }}
          resources: {{ toJson .Values.replicas.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/hutch}
      containers:
        - name: replica
          {{- include "hutch.image" . | nindent 10 }}
          command: [hutch, serve]
          args:
            - --config=/etc/hutch/replica.toml
            - --data=/var/lib/hutch/data
            - {{ print "--blobs=" .Values.blobs | quote }}
            - --blobs-credentials=/run/secrets/hutch/blobs-credentials
            - --secrets-key=/run/secrets/hutch/secrets-key
            - --admin-token-file=/run/secrets/hutch/admin-token
            {{- if $secrets.blobsKey.name }}
            - --blobs-key=/run/secrets/hutch/blobs-key
            {{- end }}
            - --listen=:8080
            - --cluster-listen=:7443
            - --cluster-address={{ .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:7443
            {{- if .Values.tls.secretName }}
            - --tls-cert=/run/secrets/hutch/tls.crt
            - --tls-key=/run/secrets/hutch/tls.key
            {{- else }}
            - --insecure-http
            {{- end }}
            {{- with .Values.console.url }}
            - --console-listen=:8081
            - {{ print "--console-url=" . | quote }}
            {{- else }}
            - --console-listen=off
            {{- end }}
            {{- with .Values.previews.url }}
            - --preview-listen=:8082
            - {{ print "--preview-url=" . | quote }}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - --metrics-listen=:9464
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: HUTCH_DATABASE
              {{- if .Values.database }}
              value: {{ quote .Values.database }}
              {{- else }}
              valueFrom: {secretKeyRef: {{ toJson $secrets.databaseURL }}}
              {{- end }}
            {{- if $secrets.databasePassfile.name }}
            - {name: PGPASSFILE, value: /run/secrets/hutch/pgpass}
            {{- end }}
            {{- with .Values.replicas.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: api, containerPort: 8080}
            - {name: cluster, containerPort: 7443}
            {{- if .Values.console.url }}
            - {name: console, containerPort: 8081}
            {{- end }}
            {{- if .Values.previews.url }}
            - {name: previews, containerPort: 8082}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 9464}
            {{- end }}
          # The first start sends the templates to S3.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The Service sends new connections here for a moment more.
            preStop: {exec: {command: [sleep, "5"]}}
          securityContext: {{- include "hutch.restrictedContainer" . | nindent 12 }}
          resources: {{ toJson .Values.replicas.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/hutch}
            - {name: config, mountPath: /etc/hutch, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/hutch, readOnly: true}
      volumes:
        - name: data
          emptyDir: {sizeLimit: {{ quote .Values.replicas.scratchSize }}}
        - name: config
          configMap: {name: {{ include "hutch.name" . }}}
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              {{- range $file, $secret := dict "blobs-credentials" $secrets.blobsCredentials "secrets-key" $secrets.secretsKey
                "admin-token" $secrets.adminToken "blobs-key" $secrets.blobsKey "pgpass" $secrets.databasePassfile
                "tls.crt" (dict "name" .Values.tls.secretName "key" "tls.crt") "tls.key" (dict "name" .Values.tls.secretName "key" "tls.key") }}
              {{- with include "hutch.secretFile" (list $secret $file) }}{{ nindent 14 . }}{{ end }}
              {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hutch.metadata" (append $role "-replica") | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is down none is ready, which must not hold up a machine's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hutch.selector" $role | nindent 6 }}
