{{/* A Service's name must start with a letter, and a StatefulSet's may have 52 characters with its suffix. */}}
{{- define "toolcap.name" -}}
{{- $name := hasPrefix "toolcap" .Release.Name | ternary .Release.Name (printf "toolcap-%s" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 46 -}}
{{- $name = printf "%s-%s" (trunc 37 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* Takes a list: the root context and a component. */}}
{{- define "toolcap.selectorLabels" -}}
app.kubernetes.io/name: toolcap
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the same list. */}}
{{- define "toolcap.labels" -}}
{{- $root := first . -}}
{{ include "toolcap.selectorLabels" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{/* The text of the rules file. Fails unless the parts that the templates read have the right types. */}}
{{- define "toolcap.rules" -}}
{{- $text := .Values.rules | default (.Files.Get "files/rules.yaml") -}}
{{- $rules := fromYaml $text -}}
{{- $problem := $rules.Error -}}
{{- $proxy := $rules.proxy | default dict -}}
{{- if not (kindIs "map" $proxy) -}}
{{- $problem = "proxy must be a mapping" -}}
{{- else -}}
{{- $routes := $proxy.routes | default list -}}
{{- range kindIs "slice" $routes | ternary $routes (list "") -}}
{{- if not (kindIs "map" .) }}{{ $problem = "proxy.routes must be a list of mappings" }}{{ end -}}
{{- end -}}
{{- end -}}
{{- with $problem -}}
{{- fail (printf "rules must be the text of a rules file, as from --set-file rules=FILE: %s" .) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* The rules' `proxy` section as YAML, or an empty string. */}}
{{- define "toolcap.proxyConfig" -}}
{{- with (include "toolcap.rules" . | fromYaml).proxy }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{/* The Pod settings that the server and the rules check share. */}}
{{- define "toolcap.podSettings" -}}
automountServiceAccountToken: false
# A Service named toolcap would add TOOLCAP_ variables.
enableServiceLinks: false
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $key }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "toolcap.securityContext" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end -}}

{{/* The container settings that the server and the rules check share. */}}
{{- define "toolcap.containerSettings" -}}
{{- $repository := required "image.repository is required: build toolcap's Dockerfile, and push the image to your registry" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- include "toolcap.securityContext" . | nindent 2 }}
{{- end -}}

{{/* Takes a list: the variable, the Secret, the key, and whether the key is optional. */}}
{{- define "toolcap.secretVariable" -}}
name: {{ index . 0 | quote }}
valueFrom:
  secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}, optional: {{ index . 3 }} }
{{- end -}}
