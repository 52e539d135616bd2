#!/usr/bin/env bash
# Usage: lab.sh SCRIPT, in fresh network, mount and PID namespaces, from the folder that SCRIPT works in.
# Makes three hosts with sshd on a bridge with no route out, and runs SCRIPT as the laptop.
# Each has its own /tmp, /run and home, so none can read another's files. All end with this script.
set -euo pipefail
ip link set lo up
ip link add lab type bridge
ip address add 10.77.0.1/24 dev lab
ip link set lab up

mount -t tmpfs tmpfs /mnt
awk -F: -v OFS=: '$1 == "root" {$6 = "/tmp/home"} 1' /etc/passwd >/mnt/passwd
mount --bind /mnt/passwd /etc/passwd
ssh-keygen -q -t ed25519 -N '' -f /mnt/key
cp -r . /mnt/work
exec {results_fd}<.

for host in 2 3 4; do
  unshare --net --pid --mount --uts --fork --kill-child --mount-proc bash -ec "
    cd /
    mount -t tmpfs tmpfs /tmp; mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs /mnt/work
    mkdir -p /run/sshd /tmp/home/.ssh
    cp /mnt/key.pub /tmp/home/.ssh/authorized_keys
    echo 'export PATH=$PATH RAY_USAGE_STATS_ENABLED=0' | tee /tmp/home/.bashrc >/tmp/home/.profile
    hostname host$host
    touch /mnt/made$host
    until ip link show eth$host >/dev/null 2>&1; do sleep 0.1; done
    ip link set lo up; ip address add 10.77.0.$host/24 dev eth$host; ip link set eth$host up
    /usr/sbin/sshd -D -f /dev/null -h /mnt/key -o StrictModes=no -o UsePAM=no -o PidFile=/run/sshd.pid &
    wait" &
  until [ -e /mnt/made$host ]; do sleep 0.1; done
  ip link add host$host type veth peer name eth$host netns $!
  ip link set host$host master lab up
done

mount -t tmpfs tmpfs /tmp
export HOME=/tmp/home RAY_USAGE_STATS_ENABLED=0
install -D -m 600 /mnt/key $HOME/.ssh/id_ed25519
cd /mnt/work
sleep 1
status=0
bash -ex "$1" || status=$?
cp -r runs "/proc/self/fd/$results_fd/" || true
exit $status
