apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: workqueue
spec:
  scaleTargetRef:
    name: workqueue
  # Never 0. Only a live replica starts delayed messages, fires schedules, recovers a dead pod's
  # leases, and reports the metrics that would scale it up again.
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Running work counts, lest busy replicas be stopped. A paused backlog does not.
        # The labels keep other apps' queues out. Write your namespace, if it is another.
        query: |
          sum(max by (queue) (
            workqueue_ready{namespace="default", app_kubernetes_io_name="workqueue"}
              * (1 - workqueue_paused) + workqueue_running
          ))
        # Messages for each replica: its slots, plus the backlog that you accept.
        threshold: "20"
        # No data is an error that holds the count, not an empty queue that lowers it.
        ignoreNullValues: "false"
