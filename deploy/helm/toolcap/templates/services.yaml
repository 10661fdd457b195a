{{- $httpProtocol := empty .Values.tls.existingSecret | ternary "http" "https" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolcap.name" . }}
  labels: {{- include "toolcap.labels" (list . "server") | nindent 4 }}
spec:
  selector: {{- include "toolcap.selectorLabels" (list . "server") | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ empty .Values.tls.existingSecret | ternary "kubernetes.io/h2c" "https" }}
    - { name: http, port: 8080, targetPort: http, appProtocol: {{ $httpProtocol }} }
    - { name: metrics, port: 9464, targetPort: toolcap-metrics, appProtocol: http }
{{- if include "toolcap.proxyConfig" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolcap.name" . }}-proxy
  labels: {{- include "toolcap.labels" (list . "proxy") | nindent 4 }}
  {{- with .Values.proxy.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.proxy.service.type }}
  selector: {{- include "toolcap.selectorLabels" (list . "server") | nindent 4 }}
  ports:
    - { name: proxy, port: 8000, targetPort: proxy, appProtocol: {{ $httpProtocol }} }
{{- end }}
