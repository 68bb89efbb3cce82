# This value is too short, so nothing starts until it is replaced. To make the Secret without
# writing it down:
#   gradwire keygen --secret | kubectl create secret generic gradwire --from-file=secret=/dev/stdin
apiVersion: v1
kind: Secret
metadata:
  name: gradwire
stringData:
  secret: replace-me
