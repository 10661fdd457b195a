# Rules for jwt.yaml and token-budget.yaml. The caller is the subject of a JWT.
attributes: [api]
rules:
  - { name: tool-calls, unless: { api: llm }, per: [caller, tool], limit: 20, window: 1h }
  # Allows a call while at least 1 token remains, and records its usage even above the limit.
  - name: daily-tokens
    match: { api: llm }
    algorithm: fixed_window
    limit: 1000000
    window: 1d
    postpaid: true
