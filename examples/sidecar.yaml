# A sidecar in a pod: the agent calls over loopback, and the keys come from mounted Secrets.
admin:
  host: 0.0.0.0 # for the kubelet's probes and for Prometheus

categories:
  web:
    providers:
      - name: search
        url: https://search.example.com/mcp
        required: true
        headers:
          Authorization:
            dir: /run/secrets/search # each key of the Secret joins the pool
            prefix: "Bearer "
        restOn:
          status: [401, 402, 429, 432]
        rateLimit: { requests: 100, per: 1m, maxWait: 2s }
        tools:
          - upstream: search
            cache: { ttl: 30s }
          - upstream: fetch_page
            alias: fetch
            timeout: 30s
