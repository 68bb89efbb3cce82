# Admits the workers and orders their views, so that the job can lose any of them.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-coordinator
spec:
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
  replicas: 1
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
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          # The smaller image of the operator archive is enough; see deploy/Dockerfile.
          image: gradwire
          imagePullPolicy: IfNotPresent
          args: [coordinator, --port=29400, --state=/state/view, --metrics-port=9400, --metrics-bind=0.0.0.0]
          env:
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
          volumeMounts:
            - {name: state, mountPath: /state}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
