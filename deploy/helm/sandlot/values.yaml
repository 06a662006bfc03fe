# Required. Built from deploy/Dockerfile, like registry.example.com/sandlot:1.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # names

database:
  # Required. A Secret that holds a postgresql:// URL under `key`.
  secret: ""
  key: url

s3:
  # Required. Like s3://bucket/prefix.
  url: ""
  # Unless it is AWS's.
  endpoint: ""
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the pod's identity is used.
  secret: ""

keys:
  # A Secret with `master-key` and `api-key`, as `sandlot cluster import` writes. Without one, they
  # are generated once, and kept after an uninstall. Tools that only render the chart need one.
  secret: ""

volumes:
  # A ReadWriteMany claim for this release alone. Without one, volumes are refused.
  claim: ""

# The server's settings, by their names in docs/configuration.md, like max_sandboxes: 500.
settings: {}
# More variables, as in a pod's spec: for a secret setting, or a proxy.
env: []
# On each node. By default /var/lib/sandlot-<namespace>-<release>. Change it only while uninstalled.
dataDir: ""

service:
  type: ClusterIP
  port: 8700
  annotations: {}

ingress:
  # With a domain there is an Ingress for it and for *.domain. It sets `domain` and `public_url`.
  domain: ""
  className: ""
  # A certificate for both names. Without one, links are http:// unless settings.public_url is set.
  tlsSecret: ""
  # These make ingress-nginx pass streams and uploads of any size. Other controllers ignore them.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"

# For a first start, which builds the base template.
startupSeconds: 1800
rollout:
  maxUnavailable: 1
  # A pod serves on for this long after it is told to stop, while traffic is turned away from it.
  stopDelaySeconds: 10
  # A new pod serves for this long before the next one is replaced.
  minReadySeconds: 5
uninstall:
  # For pausing every sandbox into S3. Give `helm uninstall` a longer --timeout.
  timeoutSeconds: 240

# Of the server alone: sandboxes are outside its pod, and Kubernetes does not count them.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
serviceAccountAnnotations: {}
