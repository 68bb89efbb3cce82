# Three coordinators that take over from each other, so that the job can lose any workers at once.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-coordinator
spec:
  # Gives each coordinator a name of its own, from its start.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: gradwire
    app.kubernetes.io/component: coordinator
  ports:
    - name: gradwire
      port: 29400
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradwire-coordinator
spec:
  serviceName: gradwire-coordinator
  replicas: 3
  podManagementPolicy: Parallel
  # During an update, each new coordinator becomes a voter before the next one stops.
  minReadySeconds: 60
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9400"
    spec:
      # Otherwise the Service's name turns into GRADWIRE_ variables, which get warnings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          # The smaller image of the operator archive is enough; see deploy/Dockerfile.
          image: gradwire
          imagePullPolicy: IfNotPresent
          args: [coordinator, --port=29400, --metrics-port=9400, --metrics-bind=0.0.0.0]
          env:
            - name: GRADWIRE_COORDINATOR
              value: >-
                gradwire-coordinator-0.gradwire-coordinator:29400,
                gradwire-coordinator-1.gradwire-coordinator:29400,
                gradwire-coordinator-2.gradwire-coordinator:29400
            - name: GRADWIRE_SECRET
              valueFrom:
                secretKeyRef: {name: gradwire, key: secret}
          ports:
            - {name: gradwire, containerPort: 29400}
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradwire-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gradwire
      app.kubernetes.io/component: coordinator
