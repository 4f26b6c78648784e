# Alert rules for django_agents. Copy this file, and fit the thresholds to your work.
#
# Every web server reports the same state, so the rules on the view take the `max` of them.
groups:
  - name: django_agents
    rules:
      - alert: DjangoAgentsMetricsMissing
        expr: absent(django_agents_workers)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The metrics view is not being scraped, so the other alerts cannot fire.

      - alert: DjangoAgentsNoWorker
        expr: max by (job) (django_agents_workers) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No worker is alive, so no work gets done.

      - alert: DjangoAgentsQueueWithoutWorker
        expr: |
          max by (job, queue) (django_agents_queue_workers) == 0
          and max by (job, queue) (django_agents_queue_lateness_seconds) > 0
          and on (job) max by (job) (django_agents_workers) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The queue {{ $labels.queue }} has due work, and no live worker takes it.

      - alert: DjangoAgentsQueueLate
        expr: |
          max by (job, queue) (django_agents_queue_lateness_seconds) > 300
          and max by (job, queue) (django_agents_queue_workers) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The queue {{ $labels.queue }} is {{ $value | humanizeDuration }} late.

      - alert: DjangoAgentsQueueLeftPaused
        expr: max by (job, queue) (django_agents_queue_paused) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The queue {{ $labels.queue }} has been paused for over an hour.

      - alert: DjangoAgentsInstanceBehind
        # One scrape can miss an instance that is between two callbacks.
        expr: max by (job, agent) (max_over_time(django_agents_instance_lateness_seconds[2m])) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            An instance of {{ $labels.agent }} is {{ $value | humanizeDuration }} behind.
            `manage.py agentstatus` names it.

      - alert: DjangoAgentsScheduleKeepsFailing
        expr: max by (job, name) (django_agents_repeatedly_failing_schedules) > 0
        labels:
          severity: warning
        annotations:
          summary: The schedule of {{ $labels.name }} keeps failing.

      - alert: DjangoAgentsWorkPutOff
        # A deploy puts some off for a moment.
        expr: max by (job) (django_agents_put_off_jobs) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Workers cannot run some work. `manage.py agentstatus` says why.

      - alert: DjangoAgentsLimitBacklog
        expr: max by (job, limit) (django_agents_limit_waiting_jobs) > 1000
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Over 1,000 jobs have waited for the limit {{ $labels.limit }} for an hour.

      - alert: DjangoAgentsApprovalsOverdue
        expr: max by (job) (django_agents_overdue_approvals) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Requests are past their timeout, and their runs have not gone on.

      - alert: DjangoAgentsApprovalForgotten
        expr: max by (job) (django_agents_oldest_pending_approval_age_seconds) > 3 * 86400
        labels:
          severity: info
        annotations:
          summary: A request has waited {{ $value | humanizeDuration }} for a decision.

      # These two need `runagents --metrics-port`. A name's series appear when its work first ends,
      # which `increase` cannot see. So one that is new counts with its whole value.
      - alert: DjangoAgentsWorkFailing
        expr: |
          sum by (job, kind, name) (
            django_agents_attempts_total{outcome="failed"}
              unless last_over_time(django_agents_attempts_total[5m] offset 15m)
            or increase(django_agents_attempts_total{outcome="failed"}[15m])
          )
          / sum by (job, kind, name) (
            django_agents_attempts_total{outcome=~"failed|succeeded"}
              unless last_over_time(django_agents_attempts_total[5m] offset 15m)
            or increase(django_agents_attempts_total{outcome=~"failed|succeeded"}[15m])
          )
          > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.kind }} {{ $labels.name }} fails for good
            {{ $value | humanizePercentage }} of the time.

      - alert: DjangoAgentsRunsErroring
        expr: |
          sum by (job, name) (
            django_agents_runs_total{outcome="errored"}
              unless last_over_time(django_agents_runs_total[5m] offset 15m)
            or increase(django_agents_runs_total{outcome="errored"}[15m])
          )
          / sum by (job, name) (
            django_agents_runs_total
              unless last_over_time(django_agents_runs_total[5m] offset 15m)
            or increase(django_agents_runs_total[15m])
          )
          > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.name }} end in an error."
