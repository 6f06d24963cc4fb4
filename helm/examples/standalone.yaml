# One umcp that many agents share. First make the Secrets:
#   kubectl create secret generic agent-tokens --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create secret generic tracker --from-literal=token=TOKEN
mode: standalone

standalone:
  auth:
    existingSecret: agent-tokens

secrets: [tracker]

config:
  categories:
    work:
      providers:
        - name: tracker
          url: https://tracker.example.com/mcp
          headers:
            Authorization: { file: /run/secrets/tracker/token, prefix: "Bearer " }
