# Every replica reports a queue's counts alike, so those take `max`, never `sum`.
groups:
  - name: workqueue
    rules:
      - alert: WorkqueueAbsent
        expr: absent(workqueue_entries)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No replica reports any queue
          runbook: |
            Either no replica runs, or none can reach Redis, or Prometheus scrapes none.
            A replica's /readyz gives the reason; one that exits with status 2 logs it last.
            Run `python -m supervisor doctor` with the replicas' environment.

      - alert: WorkqueueStalled
        # Long tasks that report progress are no stall, though they may make a queue fall behind.
        expr: |
          max by (queue) (workqueue_ready) > 0
          unless sum by (queue) (rate(workqueue_messages_total[5m])) > 0
          unless max by (queue) (workqueue_paused) == 1
          unless sum by (queue) (workqueue_leased) > sum by (queue) (workqueue_stuck)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} has messages ready and settles none"
          runbook: |
            `python -m supervisor status KEY` says why: crashing workers, stuck handlers, the
            error of the `ready` gate, a limit, or the head of an ordered partition.
            The manual's page "On call" has the steps for each.

      - alert: WorkqueueStuck
        expr: sum by (queue) (workqueue_stuck) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Handlers of {{ $labels.queue }} show no progress"
          runbook: |
            `python -m supervisor status KEY` names their messages. Send SIGUSR1 to the supervisor
            to log their stacks. If they hang, restart that replica and give them a `timeout`.
            If they are only long, call `lease.progress` in them, or raise `warn_timeout`.

      - alert: WorkqueueFallingBehind
        expr: |
          max by (queue) (workqueue_ready_age_max_seconds) > 300
          unless max by (queue) (workqueue_paused) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has had a message ready for over 5 minutes"
          runbook: |
            `python -m supervisor status KEY` lists its other problems: mend those first. Stuck
            handlers, a closed gate, a limit or a partition's head are not helped by more workers.
            If it has none, add replicas, or raise `processes` or `concurrency`.
            If handler time has risen, more workers may only add load to what is slow.

      - alert: WorkqueueFailing
        # A run that uses up `max_attempts` counts as parked, and not as errored.
        expr: |
          sum by (queue) (rate(workqueue_messages_total{outcome=~"errored|parked"}[5m]))
            / sum by (queue) (rate(workqueue_messages_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the deliveries of {{ $labels.queue }} fail or are parked"
          runbook: |
            `python -m supervisor status KEY` gives the commonest error. Each message is kept, to
            be retried or as a dead letter.
            If it began with a deploy, roll back. If a dependency is down, use
            `python -m supervisor pause KEY` so that messages do not use up `max_attempts`.

      - alert: WorkqueueMessagesKeepFailing
        # A raise is retried for ever by default, so such a message never becomes a dead letter.
        expr: |
          max by (queue) (workqueue_failing) > 0
          unless max by (queue) (workqueue_paused) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has had failing messages for 15 minutes"
          runbook: |
            `python -m supervisor messages causes KEY` counts them by cause, each with a sample.
            Calls of `on_end` count too, and `status` says how many those are.
            After a fix, `messages run KEY --all --state failing` tries them again at once.
            To set some aside, use `messages park KEY --all --cause TEXT`.

      - alert: WorkqueueDeadLetters
        expr: max by (queue) (workqueue_dead) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has dead letters"
          runbook: |
            `python -m supervisor dead causes KEY` counts them by cause.
            Fix one, then `dead retry KEY --all --cause TEXT`; or give them up with `dead purge`.

      - alert: WorkqueueRenewalLate
        # Three quarters of the default visibility timeout: change the two together.
        expr: max by (queue, instance) (workqueue_lease_renewal_age_seconds) > 15
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A worker of {{ $labels.queue }} is not renewing its leases"
          runbook: |
            If renewal errors rise too, Redis is slow or out of reach, and work may run twice:
            run `python -m supervisor doctor`. If not, a handler holds the GIL or the process is
            starved; the supervisor renews for it until WORKQUEUE_STALL_TIMEOUT, then kills it.

      - alert: WorkqueueLeasesLost
        expr: sum by (queue) (increase(workqueue_lease_lost_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.queue }} may have run twice"
          runbook: |
            Another consumer took messages that were still running. The log has their ids.
            Look for a Redis outage or a frozen host, and for a plain consumer whose claim
            timeout is too short. If such pauses are usual, raise the visibility timeout.

      - alert: WorkqueueLeasesLeaked
        expr: sum by (queue) (increase(workqueue_lease_leak_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Deferred leases of {{ $labels.queue }} are never settled"
          runbook: |
            A handler returned DEFERRED and nothing settled the lease within `max_lease_age`.
            Find the path that forgets to. If the work is just long, use `lease.bind_liveness`.

      - alert: WorkqueueWorkersDying
        expr: |
          sum by (queue) (
            increase(workqueue_worker_restarts_total{cause=~"crash|stall|boot"}[15m])
          ) > 3
        labels: { severity: warning }
        annotations:
          summary: "Workers of {{ $labels.queue }} keep dying"
          runbook: |
            `python -m supervisor status KEY` gives the last exit status, and the log has each.
            SIGKILL from outside is most often the memory limit: raise it, or set
            WORKQUEUE_RECYCLE_AFTER_MEMORY. Cause `boot` means that the lifespan fails.
            A message that kills its worker is parked after `max_crashes`.

      - alert: WorkqueueReplicaLost
        # One alert, however many queues it served. It ends after ten minutes.
        expr: max(workqueue_replicas_lost) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A replica has gone without shutting down
          runbook: |
            `python -m supervisor status` names it. Others have taken its messages, which run again.
            Ask your platform why: a lost host, the container's memory limit, or the network.

      - alert: WorkqueueOutboxWaits
        expr: max by (queue) (workqueue_outbox_age_max_seconds) > 60
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "Committed messages for {{ $labels.queue }} do not leave the outbox"
          runbook: |
            Nothing is lost: they are sent once Redis takes them. If it is up, `status KEY` with
            the app gives its refusal, and the replicas log what else stops their relays.

      - alert: WorkqueueOutboxUnreadable
        expr: min(workqueue_outbox_unreadable) == 1
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: No replica can read the outbox
          runbook: |
            A message that its producer could not send waits until one can.
            `python -m supervisor doctor` with the app gives the error, such as a missing table.

      - alert: WorkqueueLeftPaused
        expr: max by (queue) (workqueue_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has been paused for an hour"
          runbook: |
            A pause lasts across restarts, and silences the backlog alerts.
            If it was forgotten, run `python -m supervisor resume KEY`.
