# For `promtool test rules`. Each check lists all the alerts that are firing at its time.
rule_files:
  - ../../django_agents/contrib/prometheus/alerts.yml

tests:
  - name: The view goes away
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1 1 stale
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsMetricsMissing"}', value: 1 }

  - name: With no worker there is one alert, whatever the number of queues and web servers
    interval: 1m
    input_series:
      - series: django_agents_workers{instance="a"}
        values: 1 0x20
      - series: django_agents_workers{instance="b"}
        values: 1 0x20
      - series: django_agents_queue_workers{queue="mail"}
        values: 1 0x20
      - series: django_agents_queue_lateness_seconds{queue="mail"}
        values: 0+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsNoWorker"}', value: 1 }

  - name: A queue has no worker, which matters only if it has due work
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_queue_workers{queue="mail"}
        values: 0x20
      - series: django_agents_queue_lateness_seconds{queue="mail"}
        values: 0+60x20
      - series: django_agents_queue_workers{queue="idle"}
        values: 0x20
      - series: django_agents_queue_lateness_seconds{queue="idle"}
        values: 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsQueueWithoutWorker", queue="mail"}', value: 1 }

  - name: A queue stays late, and another catches up
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_queue_workers{queue="mail"}
        values: 1x20
      - series: django_agents_queue_lateness_seconds{queue="mail"}
        values: 0+60x20
      - series: django_agents_queue_workers{queue="burst"}
        values: 1x20
      - series: django_agents_queue_lateness_seconds{queue="burst"}
        values: 0+60x8 0x12
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsQueueLate", queue="mail"}', value: 1 }
    alert_rule_test:
      - alertname: DjangoAgentsQueueLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, queue: mail }
            exp_annotations:
              summary: The queue mail is 20m 0s late.

  - name: A pause is quiet for an hour
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_queue_paused{queue="mail"}
        values: 1x80
      - series: django_agents_queue_paused{queue="default"}
        values: 0x80
      - series: django_agents_queue_workers{queue="mail"}
        values: 0x80
      - series: django_agents_queue_lateness_seconds{queue="mail"}
        values: 0x80
    promql_expr_test:
      - expr: *firing
        eval_time: 59m
        exp_samples: []
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsQueueLeftPaused", queue="mail"}', value: 1 }

  - name: An instance is behind, though one scrape misses it
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_instance_lateness_seconds{agent="Shop"}
        values: 7200 7200 7200 0 7200x5
      - series: django_agents_instance_lateness_seconds{agent="Chat"}
        values: 200x10
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsInstanceBehind", agent="Shop"}', value: 1 }

  - name: A schedule keeps failing, and is mended
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_repeatedly_failing_schedules{name="Shop.report"}
        values: 1 1 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsScheduleKeepsFailing", name="Shop.report"}', value: 1 }
      - expr: *firing
        eval_time: 3m
        exp_samples: []

  - name: Work is put off, and requests are overdue, for longer than a deploy takes
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_put_off_jobs
        values: 3x5 0 3x20
      - series: django_agents_overdue_approvals
        values: 1x5 0 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsWorkPutOff"}', value: 1 }
          - { labels: '{alertname="DjangoAgentsApprovalsOverdue"}', value: 1 }

  - name: One limit has a lasting backlog
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_limit_waiting_jobs{limit="stripe"}
        values: 5000x80
      - series: django_agents_limit_waiting_jobs{limit="mail"}
        values: 900x80
    promql_expr_test:
      - expr: *firing
        eval_time: 59m
        exp_samples: []
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsLimitBacklog", limit="stripe"}', value: 1 }

  - name: A request turns three days old
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_oldest_pending_approval_age_seconds
        values: 259000+60x10
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsApprovalForgotten"}', value: 1 }

  - name: Work fails for good across workers, and retries alone are no alert
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_attempts_total{instance="a", kind="task", name="resize", outcome="failed"}
        values: 0+1x30
      - series: django_agents_attempts_total{instance="b", kind="task", name="resize", outcome="succeeded"}
        values: 0+3x30
      - series: django_agents_attempts_total{kind="task", name="mail", outcome="retried"}
        values: 0+50x30
      - series: django_agents_attempts_total{kind="task", name="mail", outcome="failed"}
        values: 0+1x30
      - series: django_agents_attempts_total{kind="task", name="mail", outcome="succeeded"}
        values: 0+50x30
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsWorkFailing", kind="task", name="resize"}', value: 1 }
    alert_rule_test:
      - alertname: DjangoAgentsWorkFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, kind: task, name: resize }
            exp_annotations:
              summary: The task resize fails for good 25% of the time.

  - name: Runs error, and rejections are no alert
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_runs_total{name="Import", outcome="errored"}
        values: 0+1x30
      - series: django_agents_runs_total{name="Import", outcome="complete"}
        values: 0+1x30
      - series: django_agents_runs_total{name="Refund", outcome="errored"}
        values: 0x30
      - series: django_agents_runs_total{name="Refund", outcome="rejected"}
        values: 0+5x30
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsRunsErroring", name="Import"}', value: 1 }

  - name: The first failures of a name since its worker started count, and old ones do not
    interval: 1m
    input_series:
      - series: django_agents_workers
        values: 1x80
      - series: django_agents_attempts_total{kind="callback", name="charge", outcome="failed"}
        values: _x10 500x24 stale 500x44
      - series: django_agents_attempts_total{kind="callback", name="charge", outcome="succeeded"}
        values: _x10 0x24 stale 0x44
      - series: django_agents_runs_total{name="Nightly", outcome="errored"}
        values: _x10 1x70
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="DjangoAgentsWorkFailing", kind="callback", name="charge"}', value: 1 }
          - { labels: '{alertname="DjangoAgentsRunsErroring", name="Nightly"}', value: 1 }
      # Nor does a failed scrape make them look new.
      - expr: max_over_time(ALERTS[45m])
        eval_time: 75m
        exp_samples: []
