apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "toolcap.name" . }}-rules
  labels: {{- include "toolcap.labels" (list . "server") | nindent 4 }}
data:
  rules.yaml: {{ include "toolcap.rules" . | quote }}
