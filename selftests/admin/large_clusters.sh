#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The commands of the manual's page on large clusters do what it says.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"
# shellcheck source=selftests/lib/manual.sh
. "$LIB/manual.sh"

setup()
{
	needs_the_manual
	hosts_up h1 h2
}

# follow COMMENT: runs that example on h1.
follow() { on h1 sh -ec "$(example large-clusters "$1")"; }

neighbour_table_is_large_enough()
{
	local file

	for file in /proc/sys/net/ipv4/neigh/default/gc_thresh?; do
		put_for_now "$file" "$(<"$file")"
	done
	expect_in "$(ipoibstat --advise 4000)" "IPv4 neighbour table"
	example large-clusters /etc/sysctl.d/60-ipoib.conf | sysctl -p -
	[[ $(ipoibstat --advise 4000) != *"IPv4 neighbour table"* ]]
}

each_rail_carries_its_own_address()
{
	local sent

	second_rail "${NET4}11/24"
	defer on h1 sysctl -qw net.ipv4.conf.ib0.{arp_ignore,arp_announce,rp_filter}=0
	defer ip_on h1 "rule del from ${NET4}11"
	follow "Two rails, of which ib1 has 192.0.2.11"
	wait_for on h2 "$HELPERS/ipoibstat" --check "${NET4}1" "${NET4}11"
	expect_in "$(on h2 "$HELPERS/ipoibstat" --lookup "${NET4}11")" "$(port_guid rail)"
	sent=$(net_get h1 ib1 statistics/tx_packets)
	pings h1 "${NET4}2" -I "${NET4}11" -c 20 -i 0.01
	expect "$(net_get h1 ib1 statistics/tx_packets) - $sent >= 20" "the packets on ib1"
}

larger_mtu_needs_a_restart()
{
	local file

	file=$(example large-clusters "A partitions.conf for an MTU of 4092")
	defer wait_for link_is h1 mtu 2044
	defer wait_for link_is h2 mtu 2044
	defer sm_restart
	# The new partition shows when OpenSM has read the file.
	sm_reload "$file" 'red=0x0001: ALL=full;'
	wait_for grep -qr 0x8001 "/sys/class/infiniband/$(hca_device h1)/ports/1/pkeys"
	link_flap h1
	exits 1 "has an MTU of 2044" ipoibstat --expect mtu=4092
	sm_restart "$file"
	wait_for ipoibstat --expect mtu=4092
	passes "${NET4}2" "packets of 4092 bytes pass"
}

restore_ib0()
{
	ip_on h1 "link del bond0" "address add ${NET4}1/24 dev ib0" "link set ib0 up"
	wait_for has_carrier h1
}

bond_fails_over_and_says_so()
{
	second_rail 10.9.0.1/24
	ip_on h1 "address flush dev ib1" "address del ${NET4}1/24 dev ib0"
	defer restore_ib0
	follow "A bond of ib0 and ib1"
	ip_on h2 "address add 198.51.100.2/24 dev ib0"
	wait_for ipoibstat bond0 --expect links=2
	passes 198.51.100.2
	defer cable_plug h1
	cable_pull h1
	passes 198.51.100.2 "ib1 on "
	exits 1 "ib0: no carrier" ipoibstat bond0
}

has_failed_address() { [[ $(on pod ip -6 address show dadfailed) == *fe80::* ]]; }

container_has_a_link_of_its_own()
{
	namespace_add pod
	on pod sysctl -qw net.ipv6.conf.default.accept_dad=1
	follow 'A child for the network namespace "pod"'
	defer on pod ip link del pod0
	wait_for has_failed_address
	wait_for on pod "$HELPERS/ipoibstat" --check "${NET4}2"
	expect_eq "$(on pod "$HELPERS/ipoibstat" --json | jq -r 'map(.name) | join(" ")')" pod0 "the container's links"
}

add_cases neighbour_table_is_large_enough each_rail_carries_its_own_address larger_mtu_needs_a_restart \
	container_has_a_link_of_its_own bond_fails_over_and_says_so
run_cases "$@"
