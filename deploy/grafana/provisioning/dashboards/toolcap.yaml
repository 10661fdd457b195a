apiVersion: 1
providers:
  - name: toolcap
    options: { path: /etc/grafana/dashboards }
