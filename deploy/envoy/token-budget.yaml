# Envoy as a reverse proxy for an OpenAI-compatible API, with a token budget for the subject of each JWT.
# It calls toolcap by RLS twice: to check the budget before the request, and to charge the response's usage
# after it. Run toolcap with jwt-rules.yaml.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                # The default of 5 minutes would abort a slow call after it was allowed.
                stream_idle_timeout: 86400s
                http_filters:
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        issuer:
                          # Replace these three with your issuer's. Use remote_jwks for keys that rotate.
                          issuer: https://issuer.example
                          audiences: [https://tools.example]
                          local_jwks: { filename: jwks.json }
                          require_expiration: true
                          # Rejects a token without a subject, which would have no caller.
                          subjects: { safe_regex: { regex: '.+' } }
                          payload_in_metadata: claims
                      rules:
                        - match: { prefix: / }
                          requires: { provider_name: issuer }
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: tools
                      # By default Envoy allows the call on any error, or after a 20 ms timeout.
                      failure_mode_deny: true
                      timeout: 1s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: toolcap }
                  # The charge for a response without usage: an aborted request, or a stream without
                  # stream_options.include_usage. Set it to the tokens of your largest call.
                  - name: envoy.filters.http.set_metadata
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.set_metadata.v3.Config
                      metadata:
                        - { metadata_namespace: usage, value: { tokens: 100000 } }
                  - name: envoy.filters.http.json_to_metadata
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      response_rules:
                        rules:
                          - &read_usage
                            selectors: [{ key: usage }, { key: total_tokens }]
                            on_present: { metadata_namespace: usage, key: tokens, type: NUMBER }
                  - name: envoy.filters.http.sse_to_metadata
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
                      response_rules:
                        content_parser:
                          name: envoy.content_parsers.json
                          typed_config:
                            '@type': type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
                            rules: [{ rule: *read_usage }]
                  - name: envoy.filters.http.router
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: llm
                      domains: ['*']
                      # The filters cannot read a compressed response.
                      request_headers_to_remove: [accept-encoding]
                      routes:
                        - match: { path: /v1/chat/completions }
                          route:
                            cluster: llm
                            timeout: 0s
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - hits_addend: { number: 0 }
                                  actions: &call
                                    - generic_key: { descriptor_key: api, descriptor_value: llm }
                                    - metadata:
                                        descriptor_key: caller
                                        metadata_key:
                                          key: envoy.filters.http.jwt_authn
                                          path: [{ key: claims }, { key: sub }]
                                # An error response is not charged.
                                - apply_on_stream_done: true
                                  hits_addend:
                                    format: >-
                                      %CEL(has(response.code) && response.code >= 400 ? 0 : int(metadata.filter_metadata.usage.tokens))%
                                  actions: *call

  clusters:
    - name: toolcap
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # Envoy opens another connection above this number of calls, which lets it reach all --workers.
              max_concurrent_streams: 64
      load_assignment:
        cluster_name: toolcap
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 50051 }

    - name: llm
      connect_timeout: 1s
      load_assignment:
        cluster_name: llm
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 3000 }
