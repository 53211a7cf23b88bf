#!/usr/bin/env bash
# Usage: slurm.sh FOLDER
# Slurm on one node with 8 CPUs and 4 made-up GPUs. Jobs of the partition "urgent" cancel those of
# "main". It takes root. Prints "ready PID"; clients then run as
#   SLURM_CONF=FOLDER/slurm.conf nsenter --net --target PID sbatch ...

# Slurm binds every address, and here trusts every caller.
if [ "${2-}" != --unshared ]; then
  exec unshare --net --uts "$BASH" "$0" "${1-}" --unshared
fi
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

PATH=$PATH:/usr/sbin
export SLURM_CONF=$folder/slurm.conf

run hostname node1
run ip link set lo up
# With no address but 127.0.0.1, getaddrinfo takes IPv4 for unconfigured.
run ip address add 127.0.0.2/8 dev lo

mkdir -p state spool
# Slurm sets CUDA_VISIBLE_DEVICES only for real device files. These are copies of /dev/null.
for gpu in gpu{0..3}; do
  run mknod "$gpu" c 1 3
done
echo "Name=gpu File=$folder/gpu[0-3]" >gres.conf
cat >slurm.conf <<END
ClusterName=kernelyard
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none

StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/state/log
SlurmdLogFile=$folder/spool/log

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=60
ReturnToService=2

GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=127.0.0.1 CPUs=8 RealMemory=65536 Gres=gpu:4
PartitionName=main Nodes=node1 PriorityTier=1 Default=YES
PartitionName=urgent Nodes=node1 PriorityTier=2 PreemptMode=OFF
END

start slurmctld slurmctld -D -c
await scontrol ping
# Jobs leave slurmd's process tree, but not a PID namespace, which ends with its first process.
# That is a shell, to reap them.
start slurmd unshare --pid --kill-child --mount-proc bash -c 'slurmd -D -N node1 & wait $!'
await bash -c 'sinfo --noheader --partition main --format %t | grep -x idle'

ready $$
