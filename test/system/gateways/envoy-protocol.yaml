# For envoy.test.ts. Each route sends other fields of a RateLimitRequest, and Envoy reports the statuses that
# it decodes in X-RateLimit headers.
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
                http_filters:
                  - name: envoy.filters.http.set_filter_state
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
                      on_request_headers:
                        - object_key: envoy.ratelimit.hits_addend
                          format_string: { text_format_source: { inline_string: '%REQ(x-request-hits)%' } }
                  - name: envoy.filters.http.set_metadata
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.set_metadata.v3.Config
                      metadata:
                        - { metadata_namespace: test, value: { limit: { requests_per_unit: 5, unit: YEAR } } }
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: tools
                      failure_mode_deny: true
                      timeout: 5s
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: toolcap } }
                  - name: envoy.filters.http.router
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: tools
                      domains: ['*']
                      routes:
                        - match: { path: /request-hits }
                          route:
                            cluster: tools
                            rate_limits:
                              - actions: &call
                                  - &caller
                                    request_headers: { descriptor_key: remote_address, header_name: x-caller }
                                  - request_headers: { descriptor_key: tool, header_name: x-tool }
                        - match: { path: /own-limit }
                          route:
                            cluster: tools
                            rate_limits:
                              - actions: *call
                                limit:
                                  dynamic_metadata: { metadata_key: { key: test, path: [{ key: limit }] } }
                        # Envoy omits a descriptor whose header is missing.
                        - match: { path: /descriptor-hits }
                          route: { cluster: tools }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions:
                                    - *caller
                                    - request_headers: { descriptor_key: tool, header_name: x-first-tool }
                                - actions: *call
                                  hits_addend: { format: '%REQ(x-hits)%' }
                                - actions: *call
                                  hits_addend: { format: '%REQ(x-refund)%', is_negative_hits: true }
  clusters:
    - name: toolcap
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: toolcap
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 50051 } } }
    - name: tools
      load_assignment:
        cluster_name: tools
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
