{{- /* What values.schema.json could refuse only with a puzzling message. All is reported at once. */ -}}
{{- $problems := list -}}
{{- $secrets := .Values.secrets -}}
{{- range $problem, $holds := dict
  "image.repository is required: no registry has hutch, so push what `make image` builds to your own" (empty .Values.image.repository)
  "image.tag or image.digest is required" (not (or .Values.image.tag .Values.image.digest))
  "blobs is required: s3://BUCKET/PREFIX?endpoint=URL&region=REGION" (empty .Values.blobs)
  "secrets.databaseURL.name is required, or else database with secrets.databasePassfile.name" (not (or $secrets.databaseURL.name (and .Values.database $secrets.databasePassfile.name)))
  "database and secrets.databaseURL.name both give the database: leave one out" (not (empty (and .Values.database $secrets.databaseURL.name)))
  "database has a password, which all who can read the pod would see: use secrets.databasePassfile or secrets.databaseURL" (regexMatch "://[^/@]*:[^/]*@|password=" .Values.database)
  "network.proxy.url has a password, which all who can read the ConfigMap would see: have the proxy admit the pods by their address" (contains "@" (dig "proxy" "url" "" .Values.network))
  "console.url must be https, since there is a tls.secretName" (not (empty (and .Values.tls.secretName (hasPrefix "http:" .Values.console.url))))
-}}
{{- if $holds }}{{ $problems = append $problems $problem }}{{ end -}}
{{- end -}}

{{- range list "blobsCredentials" "secretsKey" "adminToken" -}}
{{- if not (get $secrets .).name -}}
{{- $problems = append $problems (printf "secrets.%s.name is required: name a Secret of yours that has the key %s" . (get $secrets .).key) -}}
{{- end -}}
{{- end -}}

{{- $ours := list "data" "database" "blobs" "blobs_credentials" "blobs_key" "secrets_key" "admin_token_file" "listen" "data_listen" "cluster_listen"
  "cluster_address" "console_listen" "console_url" "preview_listen" "preview_url" "metrics_listen" "tls_cert" "tls_key" "insecure_http" "join"
  "join_token_file" "node_name" "node_label" "drain_on_stop" "health_listen" "network" -}}
{{- range $part := list "replicas" "nodes" -}}
{{- range $key, $_ := (get $.Values $part).settings -}}
{{- if has $key $ours -}}
{{- $problems = append $problems (printf "%s.settings.%s is the chart's to set: see values.yaml" $part $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if $problems }}{{ fail (print "\n- " (join "\n- " $problems)) }}{{ end -}}
