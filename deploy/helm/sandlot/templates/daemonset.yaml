{{- $dataDir := include "sandlot.dataDir" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "sandlot.name" . }}
  labels: {{- include "sandlot.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sandlot.selector" . | nindent 6 }}
  minReadySeconds: {{ int .Values.rollout.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.rollout.maxUnavailable }}
      maxSurge: 0 # a data folder has one server
  template:
    metadata:
      labels: {{- include "sandlot.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "sandlot.pod" . | nindent 6 }}
      serviceAccountName: {{ include "sandlot.name" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # Sandboxes outlive the pod, since their processes, cgroups and files are the node's.
      hostPID: true
      terminationGracePeriodSeconds: {{ add .Values.rollout.stopDelaySeconds 120 }}
      containers:
        - name: server
          {{- include "sandlot.image" . | nindent 10 }}
          # The image's entrypoint is for a container whose sandboxes end with it.
          command: [sandlot, serve]
          securityContext:
            privileged: true
          env:
            - name: SANDLOT_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: SANDLOT_PEER_HOST
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: SANDLOT_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ required "set database.secret to a Secret that holds PostgreSQL's URL" .Values.database.secret | quote }}
                  key: {{ quote .Values.database.key }}
            {{- include "sandlot.settings" . | trim | nindent 12 }}
            {{- with .Values.s3.region }}
            - name: AWS_DEFAULT_REGION
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.s3.secret }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8700
            - name: peers
              containerPort: 8702
            {{- with .Values.settings.grpc_port }}
            - name: grpc
              containerPort: {{ int . }}
            {{- end }}
          # /health does not depend on PostgreSQL or S3, so their outage restarts nothing.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: {{ int .Values.startupSeconds }}
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ int .Values.rollout.stopDelaySeconds | quote }}]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - name: data
              mountPath: {{ $dataDir }}
            {{- if .Values.volumes.claim }}
            - name: volumes
              mountPath: {{ $dataDir }}/volumes
            {{- end }}
            - name: cgroups
              mountPath: /sys/fs/cgroup
            - name: keys
              mountPath: /etc/sandlot-keys
              readOnly: true
      volumes:
        - name: data
          hostPath:
            path: {{ $dataDir }}
            type: DirectoryOrCreate
        {{- with .Values.volumes.claim }}
        - name: volumes
          persistentVolumeClaim:
            claimName: {{ quote . }}
        {{- end }}
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: keys
          secret:
            secretName: {{ include "sandlot.keys" . | quote }}
            defaultMode: 256 # 0400
