# Rules for routes.yaml. The caller is an IP address: an IPv6 /64 gets one allowance.
aliases:
  # Replace with the authenticated identity, such as the headerField of a basicAuth middleware.
  caller: [x-forwarded-for]
normalize: { caller: ip }
attributes: [plan]
rules:
  - name: reads
    kind: read
    match: { tool: search }
    limit: 600
    window: 1h
    burst: 60
  - name: writes
    kind: write
    unless: { tool: search }
    limit: 20
    window: 1h
    overrides:
      - { match: { plan: pro }, limit: 100 }
