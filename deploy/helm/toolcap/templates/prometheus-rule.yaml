{{- if .Values.prometheusRule.enabled }}
{{- /* The Prometheus Operator adds these two labels to each series. They separate the releases. */}}
{{- $scope := dict "namespace" .Release.Namespace "service" (include "toolcap.name" .) }}
{{- $matchers := printf "{namespace=%q,service=%q," $scope.namespace $scope.service }}
{{- $alerts := list }}
{{- $alertNames := list }}
{{- range (first (.Files.Get "files/alerts.yml" | fromYaml).groups).rules }}
{{- $alertNames = append $alertNames .alert }}
{{- /* Gives each bare metric name an empty selector, then adds the matchers to every selector. */}}
{{- $expression := regexReplaceAll `\b(toolcap_\w+)([^\w{]|$)` .expr "${1}{}${2}" | replace "{" $matchers | replace ",}" "}" }}
{{- if not (has .alert $.Values.prometheusRule.disabledAlerts) }}
{{- $alerts = append $alerts (merge (dict "expr" $expression "labels" (deepCopy $scope)) .) }}
{{- end }}
{{- end }}
{{- range .Values.prometheusRule.disabledAlerts }}
{{- if not (has . $alertNames) }}
{{- fail (printf "prometheusRule.disabledAlerts has %q, which is not one of: %s" . (join ", " $alertNames)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "toolcap.name" . }}
  labels: {{- merge (dict) (.Values.prometheusRule.labels | default dict) (include "toolcap.labels" (list . "server") | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    - name: toolcap
      rules: {{- toYaml $alerts | nindent 8 }}
{{- end }}
