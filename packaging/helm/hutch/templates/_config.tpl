{{/* JSON's strings, numbers and lists are TOML's too. toToml would write 512 as 512.0. */}}
{{- define "hutch.tomlValue" -}}
{{- if kindIs "map" . -}}
{{- $pairs := list -}}
{{- range $key, $value := . -}}
{{- $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "hutch.tomlValue" $value)) -}}
{{- end -}}
{{- printf "{%s}" (join ", " $pairs) -}}
{{- else -}}
{{- toJson . -}}
{{- end -}}
{{- end -}}

{{- define "hutch.tomlKeys" -}}
{{- range $key, $value := . }}
{{ $key }} = {{ include "hutch.tomlValue" $value }}
{{- end }}
{{- end -}}

{{/* The configuration file. Takes a list: the root, and the values of replicas or of nodes. */}}
{{- define "hutch.config" -}}
{{- $values := (first .).Values -}}
{{- $network := deepCopy $values.network -}}
{{- $ceiling := $network.ceiling | default dict -}}
{{- $deny := concat ($ceiling.deny | default list) $values.clusterRanges -}}
{{- with $values.clusterDomain }}{{ $deny = append $deny (print "*." .) }}{{ end -}}
{{- $_ := set $ceiling "deny" ($deny | default list) -}}
{{- $_ = set $network "ceiling" $ceiling -}}
{{- include "hutch.tomlKeys" (last .).settings }}
[network]
{{- include "hutch.tomlKeys" $network }}
{{- end -}}

{{/* A pod reads its files when it starts, so a change has to replace it. */}}
{{- define "hutch.configSum" -}}
{{ print (include "hutch.config" .) (toJson (first .).Values.files) | sha256sum }}
{{- end -}}
