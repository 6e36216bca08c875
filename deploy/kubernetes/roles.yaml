# One Deployment for each role. The first gives what they share, and the others refer to it.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: kubnode-sender
    spec:
      replicas: 2
      selector:
        matchLabels: &sender {app: kubnode, role: sender}
      template:
        metadata:
          labels: *sender
          annotations: &scrape {prometheus.io/scrape: "true", prometheus.io/port: "8112"}
        spec: &pod
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 45
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch  # or each start would open the spool to the group
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: config, configMap: {name: kubnode}}
            - {name: data, persistentVolumeClaim: {claimName: kubnode-data}}
            - {name: tmp, emptyDir: {}}
          containers:
            - &container
              name: kubnode
              image: registry.example/kubnode:1
              args: [serve, --role, sender]
              env:
                - name: KUBNODE_NODE__DATABASE
                  valueFrom:
                    secretKeyRef: {name: kubnode-database, key: url}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
                - {name: data, mountPath: /data}
                - {name: tmp, mountPath: /tmp}
              startupProbe:
                httpGet: {path: /healthz, port: 8112}
                periodSeconds: 5
                failureThreshold: 60
              livenessProbe:
                httpGet: {path: /healthz, port: 8112}
                timeoutSeconds: 10
              readinessProbe:
                httpGet: {path: /readyz, port: 8112}
                timeoutSeconds: 10
              resources:
                requests: {cpu: 250m, memory: 256Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: kubnode-receiver
    spec:
      replicas: 2
      selector:
        matchLabels: &receiver {app: kubnode, role: receiver}
      template:
        metadata: {labels: *receiver, annotations: *scrape}
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [serve, --role, receiver]

  # The two kinds of worker have no `replicas`: scaling.yaml sets them.
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: kubnode-worker
    spec:
      selector:
        matchLabels: &worker {app: kubnode, role: worker}
      template:
        metadata: {labels: *worker, annotations: *scrape}
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [serve, --role, worker]
              resources:
                requests: {cpu: "2", memory: 2Gi}
                limits: {memory: 6Gi}

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: kubnode-worker-gpu
    spec:
      selector:
        matchLabels: &worker-gpu {app: kubnode, role: worker-gpu}
      template:
        metadata: {labels: *worker-gpu, annotations: *scrape}
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *container
              image: registry.example/kubnode-gpu:1
              args: [serve, --role, worker]
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 8Gi, nvidia.com/gpu: 1}

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: kubnode-console
    spec:
      replicas: 1
      selector:
        matchLabels: &console {app: kubnode, role: console}
      template:
        metadata: {labels: *console}
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [serve, --role, console]
              # Beyond loopback the console speaks HTTPS only.
              startupProbe:
                httpGet: {path: /healthz, port: 8112, scheme: HTTPS}
                periodSeconds: 5
                failureThreshold: 60
              livenessProbe:
                httpGet: {path: /healthz, port: 8112, scheme: HTTPS}
                timeoutSeconds: 10
              readinessProbe:
                httpGet: {path: /readyz, port: 8112, scheme: HTTPS}
                timeoutSeconds: 10
