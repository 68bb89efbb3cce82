# Four workers that go on while three are left. One that is restarted gets the model from the others.
apiVersion: batch/v1
kind: Job
metadata:
  name: gradwire-train
spec:
  completionMode: Indexed
  # These two and WORLD_SIZE must be equal.
  completions: 4
  parallelism: 4
  backoffLimit: 12
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gradwire
        app.kubernetes.io/component: worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9400"
    spec:
      restartPolicy: OnFailure
      # Otherwise the Service's name turns into GRADWIRE_ variables, which get warnings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: gradwire
          imagePullPolicy: IfNotPresent
          args: [train, --compression=local, --metrics-port=9400, --metrics-bind=0.0.0.0]
          env:
            - {name: WORLD_SIZE, value: "4"}
            - {name: GRADWIRE_MIN_MEMBERS, value: "3"}
            - name: GRADWIRE_COORDINATOR
              value: >-
                gradwire-coordinator-0.gradwire-coordinator:29400,
                gradwire-coordinator-1.gradwire-coordinator:29400,
                gradwire-coordinator-2.gradwire-coordinator:29400
            - {name: GRADWIRE_THREADS, value: "2"}
            - {name: OMP_NUM_THREADS, value: "2"}
            # A Service may hide the address that a worker dials from.
            - name: GRADWIRE_ADVERTISE
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: GRADWIRE_SECRET
              valueFrom:
                secretKeyRef: {name: gradwire, key: secret}
          ports:
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
