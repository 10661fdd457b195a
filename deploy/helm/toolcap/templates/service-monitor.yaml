{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "toolcap.name" . }}
  labels: {{- merge (dict) (.Values.serviceMonitor.labels | default dict) (include "toolcap.labels" (list . "server") | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "toolcap.selectorLabels" (list . "server") | nindent 6 }}
  # The alerts and the dashboard select job="toolcap", whatever the release's name.
  jobLabel: app.kubernetes.io/name
  endpoints:
    - { port: metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
