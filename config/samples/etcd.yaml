# Removes the etcd members of retired machines. Create the Secret sbd-etcd first, and put in your own endpoints.
# Check the result with `sbdctl etcd` before you set dryRun to false.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: EtcdMembership
metadata:
  name: etcd
  namespace: sbd-system
spec:
  endpoints: ["https://192.0.2.1:2379", "https://192.0.2.2:2379", "https://192.0.2.3:2379"]
  retired: []
  dryRun: true
