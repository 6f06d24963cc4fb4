{{- $umcp := .Subcharts.umcp }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
        {{- include "umcp.podLabels" $umcp | nindent 8 }}
      annotations:
        {{- include "umcp.podAnnotations" $umcp | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ include "umcp.gracePeriod" $umcp }}
      initContainers:
        {{- include "umcp.sidecar" $umcp | nindent 8 }}
      volumes:
        {{- include "umcp.volumes" $umcp | nindent 8 }}
      containers:
        - name: agent
          image: {{ .Values.image }}
          command: [sh, -c, 'trap "exit 0" TERM; echo "umcp is at $UMCP_URL"; sleep inf & wait']
          env:
            {{- include "umcp.agentEnv" $umcp | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
