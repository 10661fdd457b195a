{{- /* The checks that values.schema.json cannot express with a clear message. */ -}}
{{- if and .Values.tls.requireClientCertificate (not .Values.tls.existingSecret) }}
{{- fail "tls.requireClientCertificate requires tls.existingSecret" }}
{{- end }}
{{- if and .Values.prometheusRule.enabled (not .Values.serviceMonitor.enabled) }}
{{- fail "prometheusRule.enabled requires serviceMonitor.enabled, which sets the labels that the alerts select" }}
{{- end }}
{{- range $key, $_ := include "toolcap.labels" (list . "server") | fromYaml }}
{{- if hasKey ($.Values.podLabels | default dict) $key }}
{{- fail (printf "podLabels must not have %s, which the chart sets" $key) }}
{{- end }}
{{- end }}
