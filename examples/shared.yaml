# One umcp for many agents: it listens beyond loopback, so they must present a token.
server:
  host: 0.0.0.0
  allowedHosts: [umcp.tools.svc.cluster.local]
  auth:
    bearer: { dir: /run/secrets/agent-tokens } # old and new tokens overlap during a rotation
admin:
  host: 0.0.0.0
logging:
  arguments: false
lockFile: umcp.lock # written by `umcp lock`

categories:
  work:
    providers:
      - name: tracker
        url: https://tracker.example.com/mcp
        oauth:
          grant: client_credentials
          clientId: umcp
          clientSecret: { file: /run/secrets/tracker/secret }
          scopes: ["issues:read"]
        deny: ["delete_*"]

      - name: warehouse
        url: https://warehouse.example.com/mcp
        tls:
          ca: /run/secrets/warehouse/ca.crt
          cert: /run/secrets/warehouse/tls.crt
          key: /run/secrets/warehouse/tls.key
        forwardHeaders: [X-Tenant]
        maxConcurrent: 8
