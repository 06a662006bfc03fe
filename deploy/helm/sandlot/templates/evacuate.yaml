# Sandboxes would outlive the release. This pauses them into S3, where a later one finds them.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "sandlot.name" . }}-evacuate
  labels: {{- include "sandlot.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "sandlot.labels" . | nindent 8 }}
    spec:
      {{- include "sandlot.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: evacuate
          {{- include "sandlot.image" . | nindent 10 }}
          command: [sandlot, cluster, evacuate, "--timeout={{ int .Values.uninstall.timeoutSeconds }}"]
          env:
            - name: SANDLOT_URL
              value: {{ include "sandlot.url" . }}
            - name: SANDLOT_API_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ include "sandlot.keys" . | quote }}
                  key: api-key
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
