# Like alerts.yaml, for the alerts that take days.
rule_files: [../../../../charts/refit/files/alerts.yaml]
evaluation_interval: 1h
tests:
  - name: maintenance that waits for over a week, and certificates near their end
    interval: 1h
    input_series:
      - {series: 'refit_leader{lease="refit"}', values: 1+0x200}
      - {series: 'refit_nodes_due{lease="refit", goal="reboot"}', values: 2+0x200}
      - {series: 'refit_nodes_due{lease="refit", goal="config"}', values: 0+0x200}
      # The 21st day.
      - {series: 'refit_certificates_expiration_timestamp_seconds{lease="refit"}', values: 1814400+0x200}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6d
        exp_samples: []
      - expr: *firing
        eval_time: 8d1h
        exp_samples:
          - {labels: '{alertname="RefitMaintenanceOverdue"}', value: 1}
          - {labels: '{alertname="RefitCertificatesExpire"}', value: 1}
