{{- /* A sidecar listens on loopback, so the test runs one of its own, with the same config and Secrets. */}}
{{- $call := include "umcp.sampleCall" . | fromJson }}
{{- $tokens := include "umcp.authSecret" . }}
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
      args: [call, {{ quote $call.name }}, {{ toJson $call.arguments | replace "$" "$$" | quote }}]
      {{- else }}
      args: [tools]
      {{- end }}
      env:
        {{- include "umcp.agentEnv" . | nindent 8 }}
        {{- with $tokens }}
        - name: UMCP_TOKEN
          valueFrom:
            secretKeyRef: { name: {{ quote . }}, key: {{ quote $.Values.standalone.auth.key }} }
        {{- end }}
  {{- if ne .Values.mode "standalone" }}
  initContainers:
    {{- include "umcp.sidecar" . | nindent 4 }}
  volumes:
    {{- include "umcp.volumes" . | nindent 4 }}
  {{- end }}
