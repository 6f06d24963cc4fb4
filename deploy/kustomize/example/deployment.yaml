# A Deployment that you already have. It gains a label and the address of umcp.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assistant
  labels: { umcp-sidecar: "true" }
spec:
  selector:
    matchLabels: { app: assistant }
  template:
    metadata:
      labels: { app: assistant }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: busybox:1.37
          command: [sh, -c, 'trap "exit 0" TERM; sleep inf & wait']
          env:
            - { name: UMCP_URL, value: "http://127.0.0.1:8787/mcp" }
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
