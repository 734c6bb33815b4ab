#!/bin/sh
# Readies a new cloud machine for jobs. cloud-init runs it once, as root.
# Usage: first_boot.sh USER SSH_PORT GPU_VENDOR
set -eu
user=$1 ssh_port=$2 gpu_vendor=$3
toolkit=https://nvidia.github.io/libnvidia-container
export DEBIAN_FRONTEND=noninteractive

have() { command -v "$1" >/dev/null 2>&1; }

# On a first boot, mirrors fail and automatic upgrades hold the package lock.
retry() {
    for pause in 5 10 20 40 80; do
        "$@" && return
        sleep "$pause"
    done
    "$@"
}

apt_install() { apt-get -q update && apt-get -qy -o DPkg::Lock::Timeout=300 install "$1"; }

# The new port is already in sshd's configuration. Where systemd holds the socket, it reads that on a reload.
move_sshd() {
    systemctl daemon-reload
    if systemctl is-active --quiet ssh.socket; then
        systemctl restart ssh.socket
    else
        systemctl restart ssh.service || systemctl restart sshd.service
    fi
}

install_docker() {
    if have apt-get; then retry apt_install docker.io; else retry dnf -qy install docker; fi
}

install_toolkit() {
    if have apt-get; then
        key=/usr/share/keyrings/nvidia-container-toolkit.asc
        retry curl -fsSL -m 60 -o "$key" "$toolkit/gpgkey"
        # A second entry for the same source, with another key, would break apt.
        grep -rqs "^deb.*$toolkit" /etc/apt/sources.list.d ||
            echo "deb [signed-by=$key] $toolkit/stable/deb/\$(ARCH) /" |
            tee /etc/apt/sources.list.d/nvidia-container-toolkit.list
        retry apt_install nvidia-container-toolkit
    else
        retry curl -fsSL -m 60 -o /etc/yum.repos.d/nvidia-container-toolkit.repo \
            "$toolkit/stable/rpm/nvidia-container-toolkit.repo"
        retry dnf -qy install nvidia-container-toolkit
    fi
}

[ "$ssh_port" = 22 ] || move_sshd
have docker || install_docker
usermod -aG docker "$user"
systemctl enable --now docker
if [ "$gpu_vendor" = nvidia ]; then
    have nvidia-ctk || install_toolkit
    nvidia-ctk runtime configure --runtime=docker
    systemctl restart docker
fi
retry docker info >/dev/null
