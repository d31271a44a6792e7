# Keeps the nodes patched, rebooted and certified. It needs the operator. See docs/maintenance.md.
apiVersion: refit.dev/v1alpha1
kind: ClusterUpgrade
metadata:
  name: upkeep
  namespace: refit-system
spec:
  every: 12h
  maintenance:
    osUpdates: security
    reboot: if-required
    renewCertificates: 60
  maintenanceWindows:
    - {days: [Mon, Tue, Wed, Thu], start: "02:00", end: "05:00", timeZone: Europe/Berlin}
  freezes:
    - 2027-12-20/2028-01-02 Europe/Berlin
  canary: {nodes: 1, soak: 15m}
