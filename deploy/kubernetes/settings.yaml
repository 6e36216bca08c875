apiVersion: v1
kind: ConfigMap
metadata:
  name: kubnode
data:
  # The image sets the addresses and data_dir, and the secret the database. See docs/configuration.md.
  kubnode.toml: |
    [node]
    ae_title = "KUBNODE"
    max_study_age_days = 30
    log_format = "json"

    [peers.pacs]
    ae_title = "PACS"
    host = "192.0.2.10"
    port = 104
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kubnode-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
