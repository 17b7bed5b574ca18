{{- $role := list . "node" -}}
{{- $name := include "hutch.name" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hutch.metadata" (append $role "-node") | nindent 2 }}
spec:
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    # Two pods cannot share a data folder.
    rollingUpdate: {maxUnavailable: {{ toJson .Values.nodes.maxUnavailable }}, maxSurge: 0}
  selector:
    matchLabels: {{- include "hutch.selector" $role | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hutch.labels" $role | nindent 8 }}
      annotations:
        checksum/config: {{ include "hutch.configSum" (list . .Values.nodes) | quote }}
        {{- with .Values.nodes.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "hutch.pod" (list . .Values.nodes) | nindent 6 }}
      # Sandboxes end with their PID namespace. This makes it the pod's and not the container's, with a first process that reaps orphans.
      shareProcessNamespace: true
      securityContext: {runAsUser: 0, runAsGroup: 0}
      terminationGracePeriodSeconds: {{ add .Values.nodes.drainSeconds 30 }}
      initContainers:
        - name: kernel
          {{- include "hutch.image" . | nindent 10 }}
          command: [/usr/share/hutch/copy-data, node, /var/lib/hutch/data]
          # SELinux lets no other container write to a folder of the machine's.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.nodes.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/hutch}
      containers:
        - name: node
          {{- include "hutch.image" . | nindent 10 }}
          # Sandboxes inherit the kubelet's OOM score, by which a full machine would end this process before them, or never end them.
          command: [choom, -n, "0", --, hutch, node]
          args:
            - --config=/etc/hutch/node.toml
            - --data=/var/lib/hutch/data
            - --join={{ $name }}-cluster.{{ .Release.Namespace }}.svc:7443
            - --join-token-file=/run/secrets/hutch/join-token
            - --node-name=$(NODE_NAME)
            - --health-listen=:8090
            - --drain-on-stop={{ int .Values.nodes.drainSeconds }}s
            {{- range $key, $value := .Values.nodes.labels }}
            - {{ printf "--node-label=%s=%s" $key $value | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with .Values.nodes.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: health, containerPort: 8090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 300
          # Patient, since sandboxes may keep the machine busy, and a restart drains it.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          # For jails and devices. Only a privileged container can write the machine's cgroups.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.nodes.resources }}
          # The default would be a file in the machine's /dev.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/hutch}
            - {name: users, mountPath: /run/hutch-users}
            - {name: dev, mountPath: /dev}
            - {name: config, mountPath: /etc/hutch, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/hutch, readOnly: true}
      volumes:
        - name: data
          hostPath:
            path: {{ .Values.nodes.hostPath | default (printf "/var/lib/hutch-nodes/%s/%s" .Release.Namespace $name) | quote }}
            type: DirectoryOrCreate
        # The users that sandboxes run as are the machine's, whichever hutch has started them.
        - name: users
          hostPath: {path: /run/hutch-users, type: DirectoryOrCreate}
        # A container's own is a copy, which would lack the loop devices that are made for volumes.
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: config
          configMap: {name: {{ $name }}}
        # Optional, since a node waits for its token, and needs none once it has joined.
        - name: secrets
          projected:
            defaultMode: 0400
            sources:
              {{- $token := empty .Values.secrets.joinToken.name | ternary (dict "name" (print $name "-join-token") "key" "token") .Values.secrets.joinToken }}
              - secret: {name: {{ quote $token.name }}, optional: true, items: [{key: {{ quote $token.key }}, path: join-token}]}
