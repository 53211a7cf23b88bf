#!/usr/bin/env bash
# Usage: kubernetes.sh FOLDER
# A Kubernetes control plane with two made-up nodes, nvidia-1 and amd-1, of two GPUs each. Pods are
# placed, but no kubelet runs them. Writes FOLDER/kubeconfig and FOLDER/ca.pem, and prints "ready URL".
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

port=$(free_ports)
url=https://127.0.0.1:$port
etcd=http://127.0.0.1:$((port + 1))
peer=http://127.0.0.1:$((port + 2))
# These would point the programs at a cluster that the tests run in.
unset "${!KUBERNETES_@}" "${!ETCD_@}"

certify=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
run "${certify[@]}" -subj /CN=authority -keyout ca.key -out ca.pem \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
run "${certify[@]}" -subj /CN=apiserver -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
  -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
  -addext subjectAltName=IP:127.0.0.1
run openssl ecparam -name prime256v1 -genkey -noout -out accounts.key

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters:
  - name: test
    cluster: {server: "$url", certificate-authority: "$folder/ca.pem"}
users:
  - name: admin
    user: {token: "$token"}
contexts:
  - name: test
    context: {cluster: test, user: admin}
current-context: test
END
kubectl=(kubectl --kubeconfig kubeconfig --cache-dir cache --request-timeout 60s)

start etcd etcd --data-dir etcd --unsafe-no-fsync \
  --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
  --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
await curl --disable --silent --show-error --fail --noproxy '*' "$etcd/health"

# TaintNodesByCondition gives new nodes a taint that only the node lifecycle controller takes off.
start apiserver kube-apiserver --etcd-servers "$etcd" \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
  --tls-cert-file server.pem --tls-private-key-file server.key \
  --authorization-mode RBAC --token-auth-file tokens.csv --service-account-issuer "$url" \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --service-cluster-ip-range 10.0.0.0/24 --endpoint-reconciler-type none \
  --disable-admission-plugins TaintNodesByCondition
await curl --disable --silent --show-error --fail --noproxy '*' --cacert ca.pem "$url/readyz"

component=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
controllers=job,ttl-after-finished,deployment,replicaset,statefulset,disruption
controllers+=,garbagecollector,namespace,resourcequota,serviceaccount
start scheduler kube-scheduler "${component[@]}"
start controllers kube-controller-manager "${component[@]}" --controllers "$controllers"

for vendor in nvidia amd; do
  cat <<END
---
apiVersion: v1
kind: Node
metadata:
  name: $vendor-1
  labels: {kubernetes.io/hostname: $vendor-1, kubernetes.io/os: linux}
status:
  capacity: {cpu: 64, memory: 512Gi, ephemeral-storage: 1Ti, pods: 110, $vendor.com/gpu: 2}
  conditions: [{type: Ready, status: "True"}]
END
done >nodes.yaml
run "${kubectl[@]}" create --validate=false --filename nodes.yaml
# No pod is admitted until the controllers have made this.
await "${kubectl[@]}" get serviceaccount default

ready "$url"
