# Prometheus alert rules. They expect every node's /_tarn/metrics to be scraped
# under the job "tarn".
groups:
  - name: tarn-quorum
    rules:
      - alert: TarnNodeDown
        expr: up{job="tarn"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TarnNoQuorum
        expr: tarn_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot serve reads and writes. tarn health says why."
      - alert: TarnVoterMissing
        expr: tarn_group_voters_alive < tarn_group_voters
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is short of a voter. Stop no other node."

  - name: tarn-disk
    rules:
      - alert: TarnDiskLow
        expr: tarn_disk_free_bytes / tarn_disk_size_bytes < 0.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has under 15% of its disk free. tarn status shows what holds it."
      - alert: TarnDiskFilling
        expr: predict_linear(tarn_disk_free_bytes[1h], 4 * 3600) < 0 and tarn_disk_free_bytes / tarn_disk_size_bytes < 0.4
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "At this rate, {{ $labels.instance }} fills its disk within four hours."

  - name: tarn-lag
    rules:
      - alert: TarnFeedBehind
        expr: tarn_feed_lag_seconds > 300 unless ignoring (state) tarn_feed_state{state=~"paused|syncing"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.feed }} is over five minutes behind."
      - alert: TarnFeedFailing
        expr: tarn_feed_state{state="failing"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.feed }} cannot deliver. tarn status has its last error."
      - alert: TarnFeedOverrun
        expr: tarn_feed_state{state="overrun"} == 1
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.feed }} passed its backlog limit and has a gap."

  - name: tarn-damage
    rules:
      - alert: TarnDamageFound
        expr: increase(tarn_damage_found_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} met damaged data. Check its disk, and run tarn scrub."
      - alert: TarnDamageUnrepaired
        expr: tarn_damage_unrepaired > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has damaged data that no replica has repaired. Its log names the files."
