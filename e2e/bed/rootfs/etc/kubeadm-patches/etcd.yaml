# etcd 3.4 has neither /livez nor /readyz.
spec:
  containers:
  - name: etcd
    livenessProbe: {httpGet: {path: /health}}
    readinessProbe: {httpGet: {path: /health}}
    startupProbe: {httpGet: {path: /health}}
