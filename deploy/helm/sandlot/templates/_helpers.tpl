{{- define "sandlot.name" -}}
{{ ternary .Release.Name (print .Release.Name "-sandlot") (contains "sandlot" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "sandlot.labels" -}}
app.kubernetes.io/name: sandlot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sandlot.selector" -}}
{{ include "sandlot.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "sandlot.keys" -}}
{{ .Values.keys.secret | default (print (include "sandlot.name" .) "-generated-keys") }}
{{- end }}

{{- define "sandlot.url" -}}
http://{{ include "sandlot.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{/* The same in the pod as on the node, since it also names the sandboxes' cgroup. */}}
{{- define "sandlot.dataDir" -}}
{{ .Values.dataDir | default (printf "/var/lib/sandlot-%s-%s" .Release.Namespace .Release.Name) }}
{{- end }}

{{- define "sandlot.image" -}}
image: {{ required "set image to one that you built from deploy/Dockerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{/* What the server's pods and the hook's have in common. */}}
{{- define "sandlot.pod" -}}
# A Service named sandlot would set SANDLOT_PORT.
enableServiceLinks: false
imagePullSecrets:
  {{- range .Values.imagePullSecrets }}
  - name: {{ quote . }}
  {{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end }}

{{/* The variables for settings that are plain values. In one, Kubernetes reads $$ as $. */}}
{{- define "sandlot.settings" -}}
{{- $fixed := dict "host" "0.0.0.0" "port" 8700 "peer_port" 8702 "cluster_keys" "/etc/sandlot-keys" }}
{{- $_ := set $fixed "data_dir" (include "sandlot.dataDir" .) }}
{{- $_ = set $fixed "kubernetes_service" (include "sandlot.name" .) }}
{{- $_ = set $fixed "blobs_url" (required "set s3.url, like s3://bucket/prefix" .Values.s3.url) }}
{{- $_ = set $fixed "s3_endpoint" .Values.s3.endpoint }}
{{- $_ = set $fixed "shared_volumes" (not (empty .Values.volumes.claim)) }}
{{- $settings := dict "cgroup_parent" "/" }}
{{- with .Values.ingress }}
{{- if .domain }}
{{- $_ = set $settings "domain" .domain }}
{{- $_ = set $settings "public_url" (printf "%s://%s" (ternary "http" "https" (empty .tlsSecret)) .domain) }}
{{- else if or .className .tlsSecret }}
{{- fail "set ingress.domain too, like sandboxes.example.com" }}
{{- end }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if or (hasKey $fixed $name) (has $name (list "database_url" "node" "peer_host")) }}
{{- fail (printf "settings.%s is the chart's to set: see values.yaml" $name) }}
{{- else if hasPrefix "tls_" $name }}
{{- fail (printf "settings.%s is not for a cluster: set ingress.tlsSecret" $name) }}
{{- end }}
{{- $_ = set $settings $name $value }}
{{- end }}
{{- range $name, $value := $fixed }}
{{- $_ = set $settings $name $value }}
{{- end }}
{{- range $name, $value := $settings }}
{{- if kindIs "slice" $value }}
{{- $value = join "," $value }}
{{- else if not (kindIs "string" $value) }}
{{- $value = toJson $value }}
{{- end }}
- name: {{ print "SANDLOT_" (upper $name) | quote }}
  value: {{ replace "$" "$$" $value | quote }}
{{- end }}
{{- end }}
