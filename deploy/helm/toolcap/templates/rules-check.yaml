{{- /* The servers reload their rules without a rollout, so nothing else would fail on an invalid file. */ -}}
{{- if .Values.checkRules }}
{{- $name := printf "%s-check" (include "toolcap.name" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "toolcap.labels" (list . "check") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  rules.yaml: {{ include "toolcap.rules" . | quote }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  labels:
    {{- include "toolcap.labels" (list . "check") | nindent 4 }}
    # A service mesh's sidecar would keep the Pod running.
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "toolcap.podSettings" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: check
      {{- include "toolcap.containerSettings" . | nindent 6 }}
      args: [check]
      volumeMounts:
        - { name: rules, mountPath: /etc/toolcap, readOnly: true }
  volumes:
    - { name: rules, configMap: { name: {{ $name }} } }
{{- end }}
