# Registers the operator of examples/operator.yaml with Cluster API. It needs cert-manager, which Cluster API has.
apiVersion: v1
kind: Service
metadata: {name: refit-hooks, namespace: refit-system}
spec:
  selector: {app.kubernetes.io/name: refit}
  ports: [{name: https, port: 443, targetPort: 9443}]
  # Cluster API exits if discovery fails as it starts, and Refit answers that before it is ready.
  publishNotReadyAddresses: true
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: refit, namespace: refit-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: refit-hooks, namespace: refit-system}
spec:
  secretName: refit-hooks
  dnsNames: [refit-hooks.refit-system.svc]
  issuerRef: {name: refit}
---
apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: refit
  annotations:
    runtime.cluster.x-k8s.io/inject-ca-from-secret: refit-system/refit-hooks
spec:
  clientConfig:
    service: {namespace: refit-system, name: refit-hooks}
  # Every namespace. Machines in one that does not match are replaced.
  namespaceSelector: {}
