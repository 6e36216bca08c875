apiVersion: v1
kind: Service
metadata:
  name: kubnode-dicom
spec:
  type: LoadBalancer
  # Callers are admitted by address, which any other policy would replace with a cluster node's.
  externalTrafficPolicy: Local
  selector: {app: kubnode, role: receiver}
  ports:
    - {name: dicom, port: 11112}
---
apiVersion: v1
kind: Service
metadata:
  name: kubnode-console
spec:
  selector: {app: kubnode, role: console}
  ports:
    - {name: https, port: 8112}
