#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each lasting configuration in configuration.md gives a node its addresses under our driver, and
# again after a fall back to ib_ipoib, which has connected mode on softib and none on the emulated
# ConnectX. The node is the initial namespace with the HCA "client", and h1 is its peer.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/services.sh
. "$LIB/services.sh"
# shellcheck source=selftests/lib/manual.sh
. "$LIB/manual.sh"

PARTITIONS+=' red=0x0001, ipoib: ALL=full;'
PATIENCE=$((PATIENCE * 2))

setup()
{
	ours_only
	needs_the_manual
	no_services_running
	configure /run/udev/rules.d/70-ipoib-selftest.rules \
		'ACTION=="add", KERNEL!="*.*", ATTR{address}=="?*:00:02:c9:03:00:00:09:01", NAME="ibclient"'
	subnet_up
	hca_add client enhanced=1 node_guid=0x0002c90300000900
	host_add h1
	sm_start
	start_udev_and_dbus
}

# boot MANAGER DRIVER [PARAMETER]: until clean-up, the node runs these, with no state but its settings.
boot()
{
	defer rm -rf /run/NetworkManager/devices /run/systemd/netif
	defer driver_unload "$2"
	udevadm control --reload
	driver_load "${@:2}"
	wait_for test -e /sys/class/net/ibclient
	udevadm settle
	host_attach h1 "$2"
	net_up h1 red 1 "link add name red link ib0 type ipoib pkey 0x8001"
	if [[ $1 == networkd ]]; then
		spawn /usr/lib/systemd/systemd-networkd
	else
		start_network_manager ibclient
		wait_for nmcli device show ibclient
	fi
}

# works_in MODE DATA-PATH: the parent and the child have their addresses and reach the peer.
works_in()
{
	local name mtu=2044

	[[ $1 == datagram ]] || mtu=65520
	leased ibclient "${NET4}9/" "${NET4}1"
	leased ibclient.8001 10.1.0.9/ 10.1.0.1
	for name in ibclient ibclient.8001; do
		expect_in "$(ip -d link show "$name")" "mode $1"
		wait_for file_is "/sys/class/net/$name/mtu" "$mtu"
		[[ ! -d /sys/module/ipoib_rs ]] || file_is "/sys/class/net/$name/data_path" "$2"
	done
	wait_for ping -nqc 1 -W 2 -M "do" -s $((mtu - 28)) "${NET4}1"
	wait_for ping -nqc 1 -W 2 -M "do" -s $((mtu - 28)) 10.1.0.1
}

# boots_into MODE DATA-PATH MANAGER DRIVER [PARAMETER]
boots_into()
{
	boot "${@:3}"
	works_in "$1" "$2"
}

# works_under_both_drivers MANAGER MODE: the mode is that under our driver.
works_under_both_drivers()
{
	local fallback=$2

	[[ $HCA != connectx ]] || fallback=datagram
	scoped boots_into "$2" enhanced "$1" ipoib_rs
	scoped boots_into "$fallback" enhanced "$1" ib_ipoib
	scoped boots_into "$2" verbs "$1" ipoib_rs ipoib_enhanced=0
}

# setting COMMENT: prints that example for a node where udev renames the interface, as on most.
setting() { example configuration "$1" | sed s/ib0/ibclient/g; }

# quote FILE: until clean-up, the file is as the manual gives it.
quote()
{
	local text

	text=$(setting "$1")
	configure "$1" "$text"
}

# generate_from FILE: what "netplan generate" does before it calls systemd, which the guest does not run.
generate_from()
{
	quote "$1"
	chmod 600 "$1"
	defer find /run -xdev -type f -name '*netplan*' -delete
	/usr/libexec/netplan/generate
}

# add_profiles COMMENT [PREFIX]: runs that example, with the prefix before the names that it clones.
add_profiles()
{
	boot network_manager ipoib_rs
	setting "$1" | sed "s/ clone /&${2:-}/" | bash -e
}

netplan_with_networkd()
{
	quote /etc/udev/rules.d/60-ipoib-partition.rules
	generate_from /etc/netplan/60-ipoib.yaml
	[[ $1 == datagram ]] || quote /etc/udev/rules.d/60-ipoib-mode.rules
	works_under_both_drivers networkd "$1"
}

netplan_with_network_manager()
{
	defer rm -rf "$WORK/profiles"
	generate_from /etc/netplan/50-ipoib.yaml
	[[ $1 == datagram ]] || scoped add_profiles "A preferred profile in connected mode" netplan-
	works_under_both_drivers network_manager "$1"
}

network_manager_alone()
{
	defer rm -rf "$WORK/profiles"
	scoped add_profiles "A profile for each interface"
	[[ $1 == datagram ]] || scoped add_profiles "A preferred profile in connected mode"
	works_under_both_drivers network_manager "$1"
}

for settings in netplan_with_networkd netplan_with_network_manager network_manager_alone; do
	for mode in datagram connected; do
		add_case "${settings}_in_${mode}_mode" $settings $mode
	done
done
run_cases "$@"
