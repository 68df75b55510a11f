# Two nodes on a PostgreSQL of your own. They need two Secrets: see docs/operations.md.
apiVersion: apps/v1
kind: StatefulSet # each pod keeps its checkpoint files
metadata:
  name: waybill
spec:
  serviceName: waybill-nodes
  replicas: 2
  selector:
    matchLabels: {app: waybill}
  template:
    metadata:
      labels: {app: waybill}
    spec:
      terminationGracePeriodSeconds: 80 # the pause below, and 70 seconds of drain
      enableServiceLinks: false # Waybill would read them as settings
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: waybill}
      containers:
        - name: waybill
          image: waybill:local # build the Dockerfile, and name your copy here
          args: [serve]
          env:
            - {name: WAYBILL_HOSTNAME, value: mta.example.com}
            - {name: WAYBILL_SMTP__INBOUND, value: "0.0.0.0:2525"}
            - {name: WAYBILL_SMTP__SUBMISSION, value: "0.0.0.0:2587"}
            - {name: WAYBILL_SMTP__SUBMISSIONS, value: "0.0.0.0:2465"}
            - {name: WAYBILL_SMTP__TLS_CERT, value: /etc/waybill/tls/tls.crt}
            - {name: WAYBILL_SMTP__TLS_KEY, value: /etc/waybill/tls/tls.key}
            - name: WAYBILL_SECRET
              valueFrom:
                secretKeyRef: {name: waybill, key: secret}
            - name: WAYBILL_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: waybill, key: database-url}
          ports:
            - {name: http, containerPort: 8025}
            - {name: inbound, containerPort: 2525}
            - {name: submission, containerPort: 2587}
            - {name: submissions, containerPort: 2465}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe: # not /readyz: a restart does not bring the database back
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # lets the Services drop the pod before its listeners close
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/waybill}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/waybill/tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: waybill-tls, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: waybill-nodes # a name for each pod, which Prometheus can scrape
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: waybill}
  ports:
    - {name: http, port: 8025, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: waybill
spec:
  selector: {app: waybill}
  ports:
    - {name: http, port: 8025, targetPort: http}
    - {name: submission, port: 587, targetPort: submission}
    - {name: submissions, port: 465, targetPort: submissions}
---
apiVersion: v1
kind: Service
metadata:
  name: waybill-inbound
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # connections are limited by the client's address
  selector: {app: waybill}
  ports:
    - {name: inbound, port: 25, targetPort: inbound}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: waybill
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: waybill}
