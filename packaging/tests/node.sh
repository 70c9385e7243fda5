#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Which driver a node gets when it asks for ib_ipoib. Its initramfs has asked
# already, and the kernel's command line has ib_ipoib.recv_queue_size=512.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

loaded_drivers() { awk '$1 ~ /ipoib/ { print $1 }' /proc/modules; }

# serves DRIVER: it alone is loaded, also as ib_ipoib, and has the option that was given for that.
serves()
{
	expect_eq "$(loaded_drivers | sort)" "$(printf '%s\n' ib_ipoib "$1" | uniq)" "the loaded modules"
	file_is /sys/module/ib_ipoib/parameters/recv_queue_size 512
	file_is "/sys/module/$1/parameters/recv_queue_size" 512
}

in_initramfs()
{
	serves "$1"
	modprobe -r ib_ipoib
	expect_eq "$(loaded_drivers)" "" "the loaded driver"
}

carries_traffic()
{
	local host

	subnet_up
	host_add h1
	host_add h2
	sm_start
	mkdir -p /run/modprobe.d
	put /run/modprobe.d/site.conf 'options ib_ipoib send_queue_size=1024'
	modprobe ib_ipoib
	serves "$1"
	file_is "/sys/module/$1/parameters/send_queue_size" 1024
	for host in h1 h2; do
		host_attach "$host" "$1"
	done
	wait_for has_carrier h1 h2
	reaches h1 h2
	transfers 4 h1 h2 4
	[[ $1 == ib_ipoib ]] || expect_in "$(ip netns exec h1 ipoibstat)" "$(port_guid h1)"
}

ours_carries_traffic()
{
	# As rdma-core does it at boot.
	put "$WORK/modules.conf" ib_ipoib
	/usr/lib/systemd/systemd-modules-load "$WORK/modules.conf"
	serves ipoib_rs
	modprobe -r ib_ipoib
	carries_traffic ipoib_rs
}

# Secure Boot locks the kernel down like this, and DKMS's key is not enrolled.
stock_when_ours_is_refused()
{
	modprobe softib
	put /sys/kernel/security/lockdown integrity
	expect_error 'Operation not permitted' modprobe ipoib_rs
	carries_traffic ib_ipoib
	logged "falling back to ib_ipoib: modprobe: ERROR: could not insert 'ipoib_rs'"
	expect_in "$(ip netns exec h1 ipoibstat)" "the switch fell back, since Secure Boot"
}

add_case ours_in_initramfs in_initramfs ipoib_rs
add_case stock_in_initramfs in_initramfs ib_ipoib
add_case stock_carries_traffic carries_traffic ib_ipoib
add_cases ours_carries_traffic stock_when_ours_is_refused
run_cases "$@"
