#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The examples of the manual do what its pages say. slow_lasting_settings has those for a network manager.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"
# shellcheck source=selftests/lib/ipoibstat.sh
. "$LIB/ipoibstat.sh"
# shellcheck source=selftests/lib/manual.sh
. "$LIB/manual.sh"

setup()
{
	ours_only
	needs_the_manual
	hosts_up h1,enhanced=1 h2 h3
	name_host "${NET4}2" storage1
	echo "${NET4}3 storage2" >>/etc/hosts
}

partitions_file_has_one_full_member_and_keeps_ib0()
{
	local file

	file=$(example troubleshooting /etc/opensm/partitions.conf)
	defer sm_reload
	sm_reload "${file/0x0002c90300a1b2c3/$(port_guid h2)}"
	child_add child 0x8001 1 h1 h2
	reaches_on 1 h1 h2
	holds '.membership == "limited"' child
	holds '.membership == "full"' ib0
	reaches h1 h3
}

finds_the_process_that_holds_the_module()
{
	local address finder

	finder=$(example troubleshooting "Unfinished dumps")
	# With these peers the dump has several parts.
	defer link_flap h1
	address=$(link_get h2 address)
	address=00100000${address:11}
	on h1 "$HELPERS/spray" ib0 "${address//:/}" 1 400
	wait_for holds '.peers | length >= 400'
	spawn_on h1 "$HELPERS/genl" ipoib_rs 1 steps >/dev/null
	defer kill -CONT $!
	wait_for is_stopped $!
	expect_error "in use" rmmod ipoib_rs
	expect_eq "$(sh -c "$finder" | cut -d/ -f3)" $! "the process that is found"
}

is_healthy() { ipoibstat ib0 >/dev/null && ipoibstat --check storage1 storage2; }

health_check_follows_the_last_peer()
{
	wait_for is_healthy
	defer reaches h1 h3
	defer cable_plug h3
	cable_pull h3
	not is_healthy
}

# fall_back: the hosts run ib_ipoib for the rest of the test.
fall_back()
{
	local host

	[[ -d /sys/module/ipoib_rs ]] || return 0
	driver_unload ipoib_rs
	driver_load ib_ipoib
	for host in h1 h2 h3; do
		host_attach "$host" ib_ipoib
	done
}

health_check_works_under_ib_ipoib()
{
	fall_back
	health_check_follows_the_last_peer
}

# The flows spread over the parent's channels. On mlx5, a child with fewer of them crashes the kernel.
child_receives_many_flows_under_ib_ipoib()
{
	local command n

	command=$(example configuration "Either of these makes ib0.8001" | grep '^ip link add ')
	fall_back
	defer sm_reload
	sm_reload "$PARTITIONS" 'red=0x0001, ipoib: ALL=full;'
	net_up h1 ib0.8001 1 "${command#ip }"
	defer ip_on h1 "link del ib0.8001"
	child_add child 0x8001 1 h2
	reaches_on 1 h2 h1
	for n in {10..25}; do
		ip_on h2 "address add 10.1.0.$n/24 dev child"
		wait_for pings h2 10.1.0.1 -I "10.1.0.$n"
	done
}

# The last two leave the hosts with ib_ipoib.
add_cases partitions_file_has_one_full_member_and_keeps_ib0 finds_the_process_that_holds_the_module \
	health_check_follows_the_last_peer health_check_works_under_ib_ipoib \
	child_receives_many_flows_under_ib_ipoib
run_cases "$@"
