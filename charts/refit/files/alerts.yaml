groups:
  - name: refit-upgrades
    rules:
      - alert: RefitNodeNeedsRepair
        expr: max by (lease) (refit_nodes_needing_repair) > 0
        labels: {severity: critical}
        annotations:
          summary: An upgrade left a host in neither its old state nor the new one.
          description: It stays cordoned until someone repairs it. `refit status` names it and the cause.
      - alert: RefitUpgradeStalled
        expr: max by (phase) (refit_cluster_upgrades{health="Stalled"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A ClusterUpgrade cannot go on without help.
          description: "It is {{ $labels.phase }}. `refit status` says what to do."
      - alert: RefitNodeStalled
        expr: max by (lease, phase) (refit_node_updates{health="Stalled"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A node did not reach its version.
          description: "{{ $value }} {{ $labels.phase }}. `refit status` names them and the cause."
      - alert: RefitNodeSlow
        expr: max by (lease, phase) (refit_node_phase_longest_seconds{phase!="Soaking"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: A node has been in one step for over an hour.
          description: "The step is {{ $labels.phase }}. `refit status` says what it waits for."
      # A weekly window has had its chance by then.
      - alert: RefitMaintenanceOverdue
        expr: max by (lease, goal) (refit_nodes_due) > 0
        for: 8d
        labels: {severity: warning}
        annotations:
          summary: Nodes have awaited maintenance for over a week.
          description: "{{ $value }} await {{ $labels.goal }}. `refit status` says what holds them."
      - alert: RefitCertificatesExpire
        expr: min by (lease, workload_cluster) (refit_certificates_expiration_timestamp_seconds) - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: A control plane's certificates expire within two weeks.
          description: Run `refit maintain --renew-certificates 30`.
  - name: refit-operator
    rules:
      - alert: RefitAbsent
        expr: absent(refit_leader)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Refit is being scraped.
          description: While its hooks are down, Cluster API's rollouts wait and its manager cannot start.
      - alert: RefitNoLeader
        expr: max by (lease) (refit_leader) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica may write.
          description: "None holds the Lease {{ $labels.lease }}. The operator's log says why."
      - alert: RefitWatchFailing
        expr: sum by (kind) (rate(refit_watch_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Refit cannot see a kind, and so decides nothing that rests on it.
          description: "The watch of {{ $labels.kind }} keeps failing. Run `refit doctor`."
      - alert: RefitWritesFailing
        expr: sum by (controller) (refit_queue_keys{state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A controller's writes keep failing.
          description: "See the WriteFailed events of {{ $labels.controller }}."
      - alert: RefitQueueBacklog
        expr: sum by (controller) (refit_queue_keys{state="waiting"}) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A controller does not keep up.
          description: "{{ $value }} objects wait for {{ $labels.controller }}. Look for throttling or a slow API."
      # An eviction's 429 comes from a disruption budget.
      - alert: RefitKubernetesThrottled
        expr: sum by (peer) (rate(refit_api_requests_total{result="429", verb!="evict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An API server keeps turning Refit away.
          description: "See API Priority and Fairness in the {{ $labels.peer }} cluster."
  - name: refit-azure
    rules:
      - alert: RefitAzureThrottled
        expr: sum(rate(refit_azure_requests_total{result="429"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Azure keeps throttling Refit.
          description: Refit keeps within the limits, so something else may be spending them.
      - alert: RefitAzureFailing
        expr: >-
          sum(rate(refit_azure_requests_total{result=~"401|403|5..|no_answer"}[10m]))
          / sum(rate(refit_azure_requests_total[10m])) > 0.2
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the requests to Azure fail.
          description: Check the identity's roles, and the way to Resource Manager.
