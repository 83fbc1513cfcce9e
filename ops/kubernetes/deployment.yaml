# Needs: kubectl create secret generic workqueue --from-literal=REDIS_URL=redis://...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: workqueue
spec:
  # No `replicas`: scaledobject.yaml owns the count, and each apply would reset it.
  strategy:
    # The next pod must be ready before an old one is told to stop.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: workqueue }
  template:
    metadata:
      labels: { app.kubernetes.io/name: workqueue }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The drain timeout, 3s for the supervisor to leave, and a margin.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # A Service named workqueue would otherwise add WORKQUEUE_* variables of its own.
      enableServiceLinks: false
      containers:
        - name: worker
          image: workqueue
          envFrom:
            - secretRef: { name: workqueue }
          env:
            - { name: WORKQUEUE_DRAIN_TIMEOUT, value: 25s }
            - { name: WORKQUEUE_HTTP, value: "0.0.0.0:9464" }
            - { name: WORKQUEUE_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 9464 }
          # Covers importing the app and WORKQUEUE_BOOT_TIMEOUT.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # A Redis outage does not fail this one, since a restart would not help.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
