{{- if .Values.redis.enabled }}
{{- $name := printf "%s-redis" (include "toolcap.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "toolcap.labels" (list . "redis") | nindent 4 }}
spec:
  selector: {{- include "toolcap.selectorLabels" (list . "redis") | nindent 4 }}
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "toolcap.labels" (list . "redis") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "toolcap.selectorLabels" (list . "redis") | nindent 6 }}
  template:
    metadata:
      # Without the version label, so that an upgrade of toolcap does not restart Redis.
      labels: {{- include "toolcap.selectorLabels" (list . "redis") | nindent 8 }}
    spec:
      {{- include "toolcap.podSettings" . | nindent 6 }}
      securityContext: { runAsUser: 999, runAsGroup: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [redis-server]
          args:
            - --requirepass
            - $(REDISCLI_AUTH)
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - {{ .Values.redis.maxmemory }}
            # Evicting a key would reset its subject's usage to 0.
            - --maxmemory-policy
            - noeviction
          env:
            - {{- include "toolcap.secretVariable" (list "REDISCLI_AUTH" .Values.existingSecret "redis-password" false) | nindent 14 }}
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            # -e fails on an error reply, as while Redis loads its data.
            exec: { command: [redis-cli, -e, ping] }
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          securityContext: {{- include "toolcap.securityContext" . | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.redis.storage.size }} }
{{- end }}
