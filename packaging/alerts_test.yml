# promtool test rules packaging/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a sound site, an election and a paused feed raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="tarn"}', values: 1x30 }
      - { series: tarn_healthy, values: 1x28 1 0 }
      - { series: tarn_group_voters, values: 3x30 }
      - { series: tarn_group_voters_alive, values: 3x30 }
      - { series: tarn_disk_size_bytes, values: 1000x30 }
      - { series: tarn_disk_free_bytes, values: 300x30 }
      - { series: 'tarn_feed_lag_seconds{feed="west"}', values: 900x30 }
      - { series: 'tarn_feed_state{feed="west",state="paused"}', values: 1x30 }
      - { series: tarn_damage_found_total, values: 0x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="tarn"}', values: 0x30 }
      - { series: tarn_healthy, values: 0x30 }
      - { series: tarn_group_voters, values: 3x30 }
      - { series: tarn_group_voters_alive, values: 2x30 }
      - { series: tarn_disk_size_bytes, values: 1000x30 }
      - { series: tarn_disk_free_bytes, values: 140-2x30 }
      - { series: 'tarn_feed_lag_seconds{feed="west"}', values: 900x30 }
      - { series: 'tarn_feed_state{feed="west",state="paused"}', values: 0x30 }
      - { series: 'tarn_feed_state{feed="west",state="failing"}', values: 1x30 }
      - { series: 'tarn_feed_state{feed="hook",state="overrun"}', values: 1x30 }
      - { series: tarn_damage_found_total, values: 0x5 1x25 }
      - { series: tarn_damage_unrepaired, values: 0x5 1x25 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="TarnNodeDown"}', value: 1 }
          - { labels: '{alertname="TarnNoQuorum"}', value: 1 }
          - { labels: '{alertname="TarnVoterMissing"}', value: 1 }
          - { labels: '{alertname="TarnDiskLow"}', value: 1 }
          - { labels: '{alertname="TarnDiskFilling"}', value: 1 }
          - { labels: '{alertname="TarnFeedBehind"}', value: 1 }
          - { labels: '{alertname="TarnFeedFailing"}', value: 1 }
          - { labels: '{alertname="TarnFeedOverrun"}', value: 1 }
          - { labels: '{alertname="TarnDamageFound"}', value: 1 }
          - { labels: '{alertname="TarnDamageUnrepaired"}', value: 1 }
