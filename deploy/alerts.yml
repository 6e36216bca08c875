# Example Prometheus rules for a scrape job named "kubnode". docs/monitoring.md explains each metric.
# Figures from the database are the same in every process, so the rules take their max.
groups:
  - name: kubnode
    rules:
      - alert: KubnodeDown
        expr: up{job="kubnode"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "kubnode on {{ $labels.instance }} does not answer."

      - alert: KubnodeNotReady
        expr: kubnode_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "kubnode on {{ $labels.instance }} cannot do its work. /readyz says why."

      # If your workers scale to zero, leave that role out: KubnodeQueueStuck still covers it.
      - alert: KubnodeRoleMissing
        expr: max by (job, role) (kubnode_processes) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No {{ $labels.role }} is running."

      - alert: KubnodeQueueStuck
        expr: max by (job) (kubnode_oldest_queued_seconds) > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A job has waited {{ $value | humanizeDuration }} to be analysed."

      - alert: KubnodeResultsWaiting
        expr: >
          max by (job, peer) (kubnode_oldest_unsent_seconds) > 900
          unless max by (job, peer) (kubnode_peer_paused) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Results have waited {{ $value | humanizeDuration }} for peer {{ $labels.peer }}."

      - alert: KubnodeDiskLow
        expr: kubnode_disk_free_bytes < 4 * kubnode_disk_reserve_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize1024 }}B is free on {{ $labels.instance }}. Images will soon be refused."

      - alert: KubnodeResultsRefused
        expr: max by (job, peer) (delta(kubnode_deliveries{state="refused"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Peer {{ $labels.peer }} refused results in the last hour."

      - alert: KubnodeJobsFailed
        expr: max by (job) (delta(kubnode_jobs{state="failed"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs failed in the last hour. The console gives the reason for each."

      - alert: KubnodeCallersRejected
        expr: max by (job) (kubnode_rejected_callers) > 0
        labels: { severity: warning }
        annotations:
          summary: "A caller was rejected. The console shows the AE titles and address that it used."

      - alert: KubnodeReplacedResults
        expr: max by (job) (kubnode_replaced_results) > 0
        labels: { severity: warning }
        annotations:
          summary: "A peer holds a result that has been replaced, perhaps under the wrong patient. Remove it there."

      # A routing rule that was switched off at the PACS shows in no other way. Fit the range to your workload.
      - alert: KubnodeNothingArrives
        expr: max by (job) (delta(sum without (state) (kubnode_jobs)[24h:5m])) == 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "No image has arrived for over a day."
