apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandlot.name" . }}
  labels: {{- include "sandlot.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sandlot.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
    {{- with .Values.settings.grpc_port }}
    - name: grpc
      port: {{ int . }}
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
    {{- end }}
