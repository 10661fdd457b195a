{{- $name := include "toolcap.name" . }}
{{- $secret := .Values.existingSecret }}
{{- $rules := include "toolcap.rules" . | fromYaml }}
{{- $keyVariables := list }}
{{- range (include "toolcap.proxyConfig" . | fromYaml).routes }}
{{- $keyVariables = append $keyVariables .api_key_env }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "toolcap.labels" (list . "server") | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "toolcap.selectorLabels" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolcap.labels" (list . "server") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # A change of shard_by needs a restart. Other changes are reloaded, which interrupts no proxied stream.
        checksum/shard-by: {{ toJson $rules.shard_by | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "toolcap.podSettings" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      # Covers the 5 s preStop sleep and up to 9 s of draining.
      terminationGracePeriodSeconds: 20
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "toolcap.selectorLabels" (list . "server") | nindent 14 }}
      containers:
        - name: toolcap
          {{- include "toolcap.containerSettings" . | nindent 10 }}
          args:
            - serve
            - --workers={{ .Values.workers }}
            {{- if .Values.tls.existingSecret }}
            - --tls-cert=/etc/toolcap-tls/tls.crt
            - --tls-key=/etc/toolcap-tls/tls.key
            {{- end }}
            {{- if .Values.tls.requireClientCertificate }}
            - --tls-client-ca=/etc/toolcap-tls/ca.crt
            {{- end }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- if .Values.redis.enabled }}
            - { name: TOOLCAP_REDIS, value: "redis://{{ $name }}-redis:6379" }
            {{- else }}
            - {{- include "toolcap.secretVariable" (list "TOOLCAP_REDIS" $secret "redis-url" false) | nindent 14 }}
            {{- end }}
            {{- range $key := list "token" "admin-token" "viewer-token" "redis-password" "sentinel-password" "webhook-secret" }}
            {{- $isRequired := or (and (eq $key "token") (not $.Values.tls.requireClientCertificate)) (and (eq $key "redis-password") $.Values.redis.enabled) }}
            {{- $variable := printf "TOOLCAP_%s" ($key | upper | replace "-" "_") }}
            - {{- include "toolcap.secretVariable" (list $variable $secret $key (not $isRequired)) | nindent 14 }}
            {{- end }}
            {{- range $keyVariables | compact | uniq | sortAlpha }}
            - {{- include "toolcap.secretVariable" (list . $.Values.proxy.existingSecret . false) | nindent 14 }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8080 }
            - { name: proxy, containerPort: 8000 }
            - { name: toolcap-metrics, containerPort: 9464 }
          lifecycle:
            # Keeps serving until every node has removed this Pod from the Service's endpoints.
            preStop: { sleep: { seconds: 5 } }
          startupProbe:
            httpGet: { path: /readyz, port: toolcap-metrics }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: toolcap-metrics }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: toolcap-metrics }
            timeoutSeconds: 5
          # Do not use subPath: a subPath mount does not receive updates.
          volumeMounts:
            - { name: rules, mountPath: /etc/toolcap, readOnly: true }
            {{- if .Values.tls.existingSecret }}
            - { name: tls, mountPath: /etc/toolcap-tls, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: rules, configMap: { name: {{ $name }}-rules } }
        {{- with .Values.tls.existingSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
