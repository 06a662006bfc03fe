{{- if not .Values.keys.secret }}
{{- $name := include "sandlot.keys" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "sandlot.labels" . | nindent 4 }}
  annotations:
    # The database is of no use without its master key.
    helm.sh/resource-policy: keep
data:
  master-key: {{ get $kept "master-key" | default (randBytes 32 | sha256sum | b64enc) | quote }}
  api-key: {{ get $kept "api-key" | default (randBytes 32 | sha256sum | trunc 40 | print "e2b_" | b64enc) | quote }}
{{- end }}
