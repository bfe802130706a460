# An example of a VM. It boots the raw disk image api-1.raw in the pool "shared".
apiVersion: drover/v1
kind: VirtualMachine
metadata:
  name: api-1
  labels: {app: api}
spec:
  vcpus: 2
  memory: 4Gi
  cpu: {mode: baseline}
  disks:
    - {pool: shared, volume: api-1.raw}
    - {pool: shared, volume: api-1-data.raw, size: 20Gi}
  interfaces:
    - network: lan
