apiVersion: 1
providers:
  - name: Fedgrove
    type: file
    options:
      path: /etc/grafana/dashboards
