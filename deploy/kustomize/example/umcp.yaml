categories:
  web:
    providers:
      - name: search
        url: http://search:8080/mcp
        headers:
          Authorization: { file: /run/secrets/umcp/search, prefix: "Bearer " }
