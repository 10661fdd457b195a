# The shadow run of docs/migrate-envoy.md: toolcap's filter precedes the old service's.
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
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      failure_mode_deny: false
                      timeout: 5s
                      rate_limit_service: { grpc_service: { envoy_grpc: { cluster_name: toolcap } } }
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      failure_mode_deny: true
                      timeout: 5s
                      rate_limit_service: { grpc_service: { envoy_grpc: { cluster_name: old_service } } }
                  - name: envoy.filters.http.router
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ['*']
                      routes:
                        - match: { path: /search }
                          route:
                            cluster: upstream
                            rate_limits:
                              - actions: &user
                                  - request_headers: { descriptor_key: user, header_name: x-user }
                        # Envoy selects this config by the filter's name.
                        - match: { path: /generate }
                          route: { cluster: upstream }
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - { actions: *user, hits_addend: { number: 0 } }
                                - { actions: *user, hits_addend: { number: 3 }, apply_on_stream_done: true }

  clusters:
    - name: toolcap
      typed_extension_protocol_options: &http2
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: toolcap
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 50051 } } }
    - name: old_service
      typed_extension_protocol_options: *http2
      load_assignment:
        cluster_name: old_service
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
