apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: accel}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: accel}
spec:
  driver: dra.example.com
  nodeName: localhost
  pool: {name: lab, generation: 1, resourceSliceCount: 1}
  devices: [{name: accel-0}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: accel}
spec:
  devices:
    requests: [{name: one, exactly: {deviceClassName: accel}}]
