{{- $call := include "umcp.sampleCall" . | fromJson }}
{{- $standalone := eq .Values.mode "standalone" }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "umcp.metadata" (list . "-test" (dict "umcp-test" (include "umcp.fullname" .))) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    kubectl.kubernetes.io/default-container: call
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 240
  {{- include "umcp.podSettings" . | nindent 2 }}
  containers:
    - name: call
      {{- include "umcp.image" . | nindent 6 }}
      {{- if $call.name }}
      args: [call, "--", {{ include "umcp.literal" $call.name }}, {{ toJson $call.arguments | include "umcp.literal" }}]
      env:
        {{- include "umcp.agentEnv" . | nindent 8 }}
      {{- else }}
      {{- /* `umcp tools` would pass with every provider down; this fails if one is. */}}
      args: [dry-run]
      {{- pick (include "umcp.container" . | fromYaml) "env" "volumeMounts" | toYaml | nindent 6 }}
      {{- end }}
  {{- if and $call.name (not $standalone) }}
  {{- /* A sidecar listens on loopback, so the test runs one of its own, with the same config and Secrets. */}}
  initContainers:
    {{- include "umcp.sidecar" . | nindent 4 }}
  {{- end }}
  {{- if not (and $call.name $standalone) }}
  volumes:
    {{- include "umcp.volumes" . | nindent 4 }}
  {{- end }}
