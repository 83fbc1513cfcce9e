# For `promtool test rules`. In each case the queue `bad` must fire and the others must not.
rule_files: [../../ops/prometheus/alerts.yml]

tests:
  - name: the fleet goes silent
    interval: 1m
    input_series:
      - { series: 'workqueue_entries{queue="any"}', values: 0x5 stale }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueAbsent", alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueAbsent", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: a backlog that does not move
    interval: 1m
    input_series:
      - { series: 'workqueue_ready{queue="bad"}', values: 5x20 }
      - { series: 'workqueue_messages_total{queue="bad"}', values: 9x20 }
      - { series: 'workqueue_ready{queue="moving"}', values: 5x20 }
      - { series: 'workqueue_messages_total{queue="moving"}', values: 0+1x20 }
      - { series: 'workqueue_ready{queue="paused"}', values: 5x20 }
      - { series: 'workqueue_paused{queue="paused"}', values: 1x20 }
      - { series: 'workqueue_ready{queue="idle"}', values: 0x20 }
      - { series: 'workqueue_leased{queue="bad"}', values: 2x20 }
      - { series: 'workqueue_stuck{queue="bad"}', values: 2x20 }
      - { series: 'workqueue_ready{queue="long"}', values: 5x20 }
      - { series: 'workqueue_leased{queue="long"}', values: 2x20 }
      - { series: 'workqueue_stuck{queue="long"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueStalled", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueStalled", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: handlers that hang, not one that is slow once
    interval: 1m
    input_series:
      - { series: 'workqueue_stuck{queue="bad"}', values: 3x20 }
      - { series: 'workqueue_stuck{queue="slow"}', values: 1x5 0x15 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueStuck", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: one lost replica of two queues
    interval: 1m
    input_series:
      - { series: 'workqueue_replicas_lost{queue="one"}', values: 1x9 0x5 }
      - { series: 'workqueue_replicas_lost{queue="other"}', values: 1x9 0x5 }
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkqueueReplicaLost", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{}', value: 1 }]
      - expr: count(ALERTS{alertname="WorkqueueReplicaLost", alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: runs that go straight to the dead letters
    interval: 1m
    input_series:
      - { series: 'workqueue_messages_total{queue="bad", outcome="parked"}', values: 0+20x20 }
      - { series: 'workqueue_messages_total{queue="bad", outcome="errored"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueFailing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: old messages, seen by two replicas
    interval: 1m
    input_series:
      - { series: 'workqueue_ready_age_max_seconds{queue="bad", instance="a"}', values: 400x20 }
      - { series: 'workqueue_ready_age_max_seconds{queue="bad", instance="b"}', values: 400x20 }
      - { series: 'workqueue_ready_age_max_seconds{queue="fine", instance="a"}', values: 200x20 }
      - { series: 'workqueue_ready_age_max_seconds{queue="fine", instance="b"}', values: 200x20 }
      - { series: 'workqueue_ready_age_max_seconds{queue="paused"}', values: 400x20 }
      - { series: 'workqueue_paused{queue="paused"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueFallingBehind", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueFallingBehind", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: raises count, retries do not
    interval: 1m
    input_series:
      - { series: 'workqueue_messages_total{queue="bad", outcome="errored"}', values: 0+20x20 }
      - { series: 'workqueue_messages_total{queue="bad", outcome="processed"}', values: 0+80x20 }
      - { series: 'workqueue_messages_total{queue="fine", outcome="errored"}', values: 0+5x20 }
      - { series: 'workqueue_messages_total{queue="fine", outcome="retried"}', values: 0+95x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueFailing", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueFailing", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: messages that fail for long, not for a while
    interval: 1m
    input_series:
      - { series: 'workqueue_failing{queue="bad"}', values: 1x20 }
      - { series: 'workqueue_failing{queue="recovered"}', values: 9x10 0x10 }
      - { series: 'workqueue_failing{queue="paused"}', values: 1x20 }
      - { series: 'workqueue_paused{queue="paused"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueMessagesKeepFailing", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueMessagesKeepFailing", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: dead letters, until they are cleared
    interval: 1m
    input_series:
      - { series: 'workqueue_dead{queue="bad"}', values: 1x10 0x5 }
      - { series: 'workqueue_dead{queue="fine"}', values: 0x15 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueDeadLetters", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]
      - expr: count by (queue) (ALERTS{alertname="WorkqueueDeadLetters", alertstate="firing"})
        eval_time: 12m
        exp_samples: []

  - name: one stuck replica among healthy ones
    interval: 1m
    input_series:
      - { series: 'workqueue_lease_renewal_age_seconds{queue="bad", instance="a"}', values: 2+60x5 }
      - { series: 'workqueue_lease_renewal_age_seconds{queue="bad", instance="b"}', values: 4x5 }
      - { series: 'workqueue_lease_renewal_age_seconds{queue="fine"}', values: 4 20 4 4 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueRenewalLate", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueRenewalLate", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: the first lost lease, but not a counter reset
    interval: 1m
    input_series:
      - { series: 'workqueue_lease_lost_total{queue="bad"}', values: 0x3 1x20 }
      - { series: 'workqueue_lease_lost_total{queue="restarted"}', values: 3x3 0x20 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeasesLost", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeasesLost", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: the first leak
    interval: 1m
    input_series:
      - { series: 'workqueue_lease_leak_total{queue="bad"}', values: 0x3 1x20 }
      - { series: 'workqueue_lease_leak_total{queue="fine"}', values: 2x23 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeasesLeaked", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeasesLeaked", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: crashes count, recycling does not
    interval: 1m
    input_series:
      - { series: 'workqueue_worker_restarts_total{queue="bad", cause="crash"}', values: 0+1x15 }
      - { series: 'workqueue_worker_restarts_total{queue="fine", cause="recycle"}', values: 0+9x15 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueWorkersDying", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueWorkersDying", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: a forgotten pause
    interval: 1m
    input_series:
      - { series: 'workqueue_paused{queue="bad"}', values: 1x70 }
      - { series: 'workqueue_paused{queue="fine"}', values: 1x30 0x40 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeftPaused", alertstate="firing"})
        eval_time: 59m
        exp_samples: []
      - expr: count by (queue) (ALERTS{alertname="WorkqueueLeftPaused", alertstate="firing"})
        eval_time: 61m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: rows that stay in the outbox, not those that pass through
    interval: 1m
    input_series:
      - { series: 'workqueue_outbox_age_max_seconds{queue="bad"}', values: 0+60x10 }
      - { series: 'workqueue_outbox_age_max_seconds{queue="fine"}', values: 0 70 3x8 }
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="WorkqueueOutboxWaits", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{queue="bad"}', value: 1 }]

  - name: an outbox that the last replica stops reading
    interval: 1m
    input_series:
      - { series: 'workqueue_outbox_unreadable{instance="a"}', values: 1x10 }
      - { series: 'workqueue_outbox_unreadable{instance="b"}', values: 0x4 1x5 }
    promql_expr_test:
      - expr: count(ALERTS{alertname="WorkqueueOutboxUnreadable", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="WorkqueueOutboxUnreadable", alertstate="firing"})
        eval_time: 9m
        exp_samples: [{ labels: '{}', value: 1 }]
