{{- with .Values.ingress }}
{{- if .domain }}
{{- $hosts := list .domain (print "*." .domain) -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "sandlot.name" $ }}
  labels: {{- include "sandlot.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "sandlot.name" $ }}
                port:
                  name: http
    {{- end }}
{{- end }}
{{- end }}
