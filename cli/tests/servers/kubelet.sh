#!/usr/bin/env bash
# Usage: kubelet.sh FOLDER KUBECONFIG ARCHIVE...
# A node, real-1, with a kubelet and a containerd of its own, in the cluster of kubernetes.sh. It has
# the images in the ARCHIVEs, as `podman save` writes them. Its pods must set `hostNetwork`, and their
# output is under FOLDER/pods. It takes root. Prints "ready NODE".

kubeconfig=$(realpath --canonicalize-existing "${2:?give the kubeconfig of the cluster}") || exit
: "${3:?give an image archive}"
archives=$(realpath --canonicalize-existing "${@:3}") || exit
mapfile -t archives <<<"$archives"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

node=real-1
cgroup=kernelyard-kubelet-$$
# Version 1 of cgroups has a hierarchy for each controller, and version 2 has one in all.
mapfile -t hierarchies < <(findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET)
kubectl=(kubectl --kubeconfig "$kubeconfig" --cache-dir cache --request-timeout 60s)
ctr=(ctr --address containerd.sock --namespace k8s.io)
unset "${!KUBERNETES_@}" "${!CONTAINERD_@}"

# A cgroup cannot be removed until the last of its processes has gone, which takes a moment.
remove_cgroups() {
  local hierarchy deadline=$((SECONDS + 20))
  for hierarchy in "${hierarchies[@]}"; do
    while [ -d "$hierarchy/$cgroup" ] && ((SECONDS < deadline)); do
      find "$hierarchy/$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
  done
}
trap 'stop_all; remove_cgroups' EXIT

for hierarchy in "${hierarchies[@]}"; do
  run mkdir "$hierarchy/$cgroup"
  # In version 1, a new cpuset has no processors and no memory.
  for file in cpuset.cpus cpuset.mems; do
    if [ -e "$hierarchy/$file" ]; then cat "$hierarchy/$file" >"$hierarchy/$cgroup/$file"; fi
  done
done

# Each pod has a container that only holds its namespaces. Here that is this machine's `sleep`.
mkdir -p pause
sleep=$(type -P sleep)
# shellcheck disable=SC2046 # Each library is an argument.
run tar --create --dereference --file pause/layer.tar "$sleep" $(ldd "$sleep" | grep -o '/[^ ]*')
read -r digest _ < <(sha256sum pause/layer.tar)
cat >pause/config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Entrypoint": ["$sleep", "infinity"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json
run tar --create --file pause.tar --directory pause manifest.json config.json layer.tar

mkdir -p kubelet pods cni
# The node is not ready without a network for pods, though none of them uses it.
echo '{"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}' >cni/none.conflist
cat >containerd.toml <<END
version = 2
root = "$folder/containerd"
state = "/run/containerd"
# This one makes a folder in /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "/run/node/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
# Root may lack the right to lower a process's score.
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$folder/cni", conf_dir = "$folder/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/node/containerd.sock
podLogsDir: $folder/pods
volumePluginDir: $folder/kubelet/volume-plugins
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
maxOpenFiles: $(ulimit -Hn)
# It listens on no port, and leaves the machine's network alone.
enableServer: false
healthzPort: 0
makeIPTablesUtilChains: false
# A nearly full disk must cost neither a pod nor an image, which could not be pulled again.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END

# This is the first process of a PID namespace, so every container ends with it, and every mount
# goes with its mount namespace. Usage: be_node NODE KUBECONFIG
be_node() {
  set -euo pipefail
  local setting file
  # Both programs have fixed paths in these. A socket's path must be short, whatever the folder's is.
  mount --types tmpfs own /run
  mount --types tmpfs own /var/lib
  mount --types tmpfs own /var/log
  mount --bind --mkdir . /run/node
  mount --bind --mkdir kubelet /var/lib/kubelet
  # The kubelet would set these for the whole machine, so it is shown files that have them already.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp --tmpdir=/run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  containerd --config containerd.toml &>containerd.log &
  until [ -S containerd.sock ]; do
    kill -0 $!
    sleep 0.1
  done
  # With that flag, the kubelet refuses to start if it would have to change another such setting.
  kubelet --config kubelet.yaml --protect-kernel-defaults --hostname-override "$1" --kubeconfig "$2" &>kubelet.log &
  wait -n
}
start node unshare --pid --kill-child --mount-proc bash -c "$(declare -f be_node); be_node \"\$@\"" node "$node" "$kubeconfig"

await "${ctr[@]}" version
# The layers are unpacked later, by containerd in its own mount namespace.
for archive in pause.tar "${archives[@]}"; do
  run "${ctr[@]}" images import --no-unpack "$archive"
done
await "${kubectl[@]}" wait --for condition=Ready "node/$node" --timeout 1s

ready "$node"
