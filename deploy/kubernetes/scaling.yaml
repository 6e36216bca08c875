# For KEDA. It asks the database for the queue's depth, so it needs no Prometheus.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: kubnode-worker
spec:
  scaleTargetRef: {name: kubnode-worker}
  minReplicaCount: 1  # a film should not wait for a pod to start
  maxReplicaCount: 8
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: KUBNODE_NODE__DATABASE
        query: SELECT count(*) FROM jobs WHERE state IN ('queued', 'running')
        targetQueryValue: "10"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: kubnode-worker-gpu
spec:
  scaleTargetRef: {name: kubnode-worker-gpu}
  minReplicaCount: 0
  maxReplicaCount: 2
  cooldownPeriod: 600
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: KUBNODE_NODE__DATABASE
        query: SELECT count(*) FROM jobs WHERE state IN ('queued', 'running')
        activationTargetQueryValue: "40"
        targetQueryValue: "100"
