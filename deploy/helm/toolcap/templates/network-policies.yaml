{{- /* Takes a list: the peers, then port names. Kubernetes would treat an empty `from` as any peer. */ -}}
{{- define "toolcap.ingressRule" }}
{{- if first . }}
    - from: {{- toYaml (first .) | nindent 8 }}
      ports:
        {{- range rest . }}
        - port: {{ . }}
        {{- end }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolcap.name" . }}
  labels: {{- include "toolcap.labels" (list . "server") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolcap.selectorLabels" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- include "toolcap.ingressRule" (list .Values.networkPolicy.apiFrom "grpc" "http") }}
    {{- include "toolcap.ingressRule" (list .Values.networkPolicy.metricsFrom "toolcap-metrics") }}
    {{- if include "toolcap.proxyConfig" . }}
    {{- include "toolcap.ingressRule" (list .Values.networkPolicy.proxyFrom "proxy") }}
    {{- end }}
{{- if .Values.redis.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolcap.name" . }}-redis
  labels: {{- include "toolcap.labels" (list . "redis") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolcap.selectorLabels" (list . "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "toolcap.selectorLabels" (list . "server") | nindent 14 }}
      ports:
        - port: redis
{{- end }}
{{- end }}
