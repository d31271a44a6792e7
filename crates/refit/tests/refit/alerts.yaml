# Unit tests of charts/refit/files/alerts.yaml for `promtool test rules`.
rule_files: [../../../../charts/refit/files/alerts.yaml]
tests:
  - name: a healthy operator in the middle of an upgrade raises nothing
    interval: 1m
    input_series:
      - {series: 'refit_leader{lease="refit", pod="a"}', values: 1+0x60}
      - {series: 'refit_leader{lease="refit", pod="b"}', values: 0+0x60}
      - {series: 'refit_nodes_needing_repair{lease="refit"}', values: 0+0x60}
      - {series: 'refit_cluster_upgrades{phase="Paused", health="Suspended"}', values: 1+0x60}
      - {series: 'refit_node_updates{lease="refit", phase="Draining", health="Reconciling"}', values: 2+0x60}
      - {series: 'refit_node_phase_longest_seconds{lease="refit", phase="Draining"}', values: 0+50x60}
      - {series: 'refit_node_phase_longest_seconds{lease="refit", phase="Soaking"}', values: 7200+60x60}
      - {series: 'refit_queue_keys{controller="machine", state="waiting"}', values: 500+0x5 0+0x55}
      - {series: 'refit_queue_keys{controller="machine", state="failing"}', values: 1+0x5 0+0x55}
      # A control plane restarts, and a disruption budget holds a drain.
      - {series: 'refit_watch_failures_total{kind="Node"}', values: 0+20x3 60+0x57}
      - {series: 'refit_api_requests_total{peer="home", verb="evict", result="429"}', values: 0+12x60}
      - {series: 'refit_azure_requests_total{result="404"}', values: 0+10x60}
      - {series: 'refit_azure_requests_total{result="500"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: two replicas that see the same trouble raise each alert once
    interval: 1m
    input_series:
      - {series: 'refit_leader{lease="refit", pod="a"}', values: 1+0x60}
      - {series: 'refit_nodes_needing_repair{lease="refit", pod="a"}', values: 1+0x60}
      - {series: 'refit_nodes_needing_repair{lease="refit", pod="b"}', values: 1+0x60}
      - {series: 'refit_cluster_upgrades{phase="Halted", health="Stalled", pod="a"}', values: 1+0x60}
      - {series: 'refit_cluster_upgrades{phase="Halted", health="Stalled", pod="b"}', values: 1+0x60}
      - {series: 'refit_node_updates{lease="refit", phase="Restored", health="Stalled", pod="a"}', values: 3+0x60}
      - {series: 'refit_node_updates{lease="refit", phase="Restored", health="Stalled", pod="b"}', values: 3+0x60}
      - {series: 'refit_node_phase_longest_seconds{lease="refit", phase="Draining"}', values: 3000+60x60}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="RefitNodeNeedsRepair"}', value: 1}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="RefitNodeNeedsRepair"}', value: 1}
          - {labels: '{alertname="RefitUpgradeStalled"}', value: 1}
          - {labels: '{alertname="RefitNodeStalled"}', value: 1}
          - {labels: '{alertname="RefitNodeSlow"}', value: 1}
    alert_rule_test:
      - alertname: RefitNodeStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, lease: refit, phase: Restored}
            exp_annotations:
              summary: A node did not reach its version.
              description: 3 Restored. `refit status` names them and the cause.

  - name: lasting trouble with Kubernetes and Azure
    interval: 1m
    input_series:
      - {series: 'refit_leader{lease="refit"}', values: 1+0x60}
      - {series: 'refit_leader{lease="refit-karpenter"}', values: 0+0x60}
      - {series: 'refit_watch_failures_total{kind="Node"}', values: 0+2x60}
      - {series: 'refit_queue_keys{controller="machine", state="waiting"}', values: 50+0x60}
      - {series: 'refit_queue_keys{controller="machine", state="failing"}', values: 1+0x60}
      - {series: 'refit_api_requests_total{peer="workload", verb="get", result="429"}', values: 0+1x60}
      - {series: 'refit_azure_requests_total{result="429"}', values: 0+1x60}
      - {series: 'refit_azure_requests_total{result="403"}', values: 0+1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="RefitNoLeader"}', value: 1}
          - {labels: '{alertname="RefitWatchFailing"}', value: 1}
          - {labels: '{alertname="RefitWritesFailing"}', value: 1}
          - {labels: '{alertname="RefitQueueBacklog"}', value: 1}
          - {labels: '{alertname="RefitKubernetesThrottled"}', value: 1}
          - {labels: '{alertname="RefitAzureThrottled"}', value: 1}
          - {labels: '{alertname="RefitAzureFailing"}', value: 1}

  - name: an operator that is gone
    interval: 1m
    input_series:
      - {series: 'refit_leader{lease="refit"}', values: 1+0x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RefitAbsent"}', value: 1}
