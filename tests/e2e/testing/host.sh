#!/bin/sh
# Runs a command, in a mount namespace of its own, on a host that seems to have a GPU of each vendor.
# Each device is /dev/zero. MODEL and DRIVER say what /sys tells of them.
set -eu
mkdir -p ../dev
mount -t tmpfs tmpfs ../dev
mkdir ../dev/dri ../dev/shm
for node in full null random urandom zero; do
    touch "../dev/$node"
    mount --bind "/dev/$node" "../dev/$node"
done
for node in dri/card0 dri/renderD128 kfd nvidia0 nvidia-uvm nvidiactl; do
    touch "../dev/$node"
    mount --bind /dev/zero "../dev/$node"
done
mount --rbind ../dev /dev

mount -t tmpfs tmpfs /sys
card=devices/pci0000:00/0000:00:01.0
nodes=devices/virtual/kfd/kfd/topology/nodes
(
    cd /sys
    mkdir -p fs firmware module/nvidia module/amdgpu bus/pci/devices bus/pci/drivers/nvidia \
        class/kfd "$card" "$nodes/0" "$nodes/1"
    ln -s "../../../$card" bus/pci/devices/
    ln -s "../../../../$card" bus/pci/drivers/nvidia/
    ln -s ../../devices/virtual/kfd/kfd class/kfd/
    printf '%#x\n' "${MODEL:-9008}" >"$card/device"
    echo "${DRIVER:-580.1}" | tee module/nvidia/version >module/amdgpu/version
    echo 'simd_count 0' >"$nodes/0/properties"
    printf 'simd_count 416\ngfx_target_version 90010\ndevice_id %d\ndrm_render_minor 128\n' \
        "${MODEL:-29711}" >"$nodes/1/properties"
)
exec "$@"
