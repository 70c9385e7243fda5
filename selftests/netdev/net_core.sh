#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the network core, and the tools above it, expect of any driver.

# shellcheck source=selftests/lib/links.sh
. "${0%/*}/lib/links.sh"

setup()
{
	ours_only
	hosts_up h1 h2
}

# child ARGUMENT...: c0 on h1, until clean-up.
child()
{
	on h1 ip link add link ib0 name c0 "$@"
	defer on h1 ip link del c0
}

# detail INTERFACE KEY: prints a value of "ip -d link" on h1.
detail() { on h1 ip -d -j link show "$1" | jq -r ".[0].$2"; }

# announced INTERFACE TEXT: prints how many of the monitor's lines about the link have the text.
announced() { grep -E "^[0-9]+: $1[:@]" "$WORK/monitor" | grep -cF "$2" || :; }

was_announced() { (($(announced "$@") > 0)); }

# Everything before it has been written once the monitor has shown a change of lo.
monitor_caught_up()
{
	on h1 ip link set lo mtu $((++MARK))
	pause 0.2
	was_announced lo "mtu $MARK "
}

monitor()
{
	MARK=$(($(net_get h1 lo mtu) % 60000))
	spawn_on h1 ip -o monitor link >"$WORK/monitor"
	wait_for monitor_caught_up
}

new_guid_is_announced_for_parent_and_child()
{
	local old guid=02:11:22:33:44:55:66:77

	old=$(link_get h1 address)
	child type ipoib
	defer wait_for has_carrier h1
	defer ip_on h1 "link set ib0 address $old" "link set ib0 up"
	ip_on h1 "link set ib0 down"
	monitor
	ip_on h1 "link set ib0 address ${old:0:36}$guid"
	wait_for monitor_caught_up
	expect_eq "$(announced ib0 "$guid")" 1 "announcements of the parent"
	was_announced c0 "$guid"
}

# The link is down, so that no change of carrier carries the news.
new_broadcast_address_is_announced()
{
	defer wait_for has_carrier h1
	defer ip_on h1 "link set ib0 up"
	ip_on h1 "link set ib0 down"
	monitor
	defer sm_start
	sm_stop
	port_set h1 "pkey=0 0x8123"
	wait_for was_announced ib0 ff:12:40:1b:81:23
}

# new_link_has_mtu MTU ARGUMENT...
new_link_has_mtu()
{
	child mtu "$1" type ipoib "${@:2}"
	net_is h1 c0 mtu "$1"
	ip_on h1 "link set c0 up"
	wait_for running c0 h1
	net_is h1 c0 mtu "$1"
}

impossible_mtu_makes_no_link()
{
	local objects

	fabric_counter h1 live_ud_qp objects
	expect_error "cannot have that MTU" on h1 ip link add link ib0 name c0 mtu 9000 type ipoib
	expect_error "cannot have that MTU" on h1 ip link add link ib0 name c0 mtu 70 type ipoib
	expect_error "device minimum" on h1 ip link add link ib0 name c0 mtu 67 type ipoib mode connected
	[[ ! -e $SYSFS/h1/class/net/c0 ]]
	hca_count_is h1 live_ud_qp "$objects"
}

minimum_mtu_is_true()
{
	local mode least

	child type ipoib
	for mode in datagram connected datagram; do
		ip_on h1 "link set c0 type ipoib mode $mode"
		least=$(detail c0 min_mtu)
		expect "$least >= 68" "the minimum in $mode mode"
		ip_on h1 "link set c0 mtu $least"
		net_is h1 c0 mtu "$least"
		expect_error "device minimum" on h1 ip link set c0 mtu $((least - 1))
	done
}

# A classifier could choose any queue that was allocated, and so transmit under another lock.
child_has_one_queue_whatever_it_asks_for()
{
	verbs_only
	child numtxqueues 5 numrxqueues 5 type ipoib
	# It has room for those that ethtool -L can ask for.
	expect_eq "$(detail c0 num_tx_queues)" "$(nproc)" "the most transmit queues"
	uses_queues h1 c0 1
}

child_names_the_namespace_of_its_parent()
{
	namespace_add pod
	ip_on h1 "link add link ib0 name c0 netns pod type ipoib"
	defer on pod ip link del c0
	expect_in "$(on pod ip link show c0)" "link-netns h1"
	expect_eq "$(detail ib0 link_netnsid)" null "the parent's own link-netnsid"
}

# napi: prints the NAPI instance of h1, by NETDEV_CMD_NAPI_GET. 2 is its id and 5 its defer-hard-irqs.
napi() { on h1 "$HELPERS/genl" netdev 11 dump "1=$(link_get h1 ifindex)"; }

napi_keeps_its_id_and_settings()
{
	local before

	needs_linux 6.13 "the settings of a NAPI instance"
	[[ $(napi) =~ \ 2=([0-9]+) ]]
	# NETDEV_CMD_NAPI_SET
	on h1 "$HELPERS/genl" netdev 14 "do" "2=${BASH_REMATCH[1]}" 5=7
	defer link_put h1 napi_defer_hard_irqs 0
	before=$(napi)
	expect_in "$before" " 5=7"
	link_flap h1
	expect_eq "$(napi)" "$before" "the instance"
}

# The link has no traffic, so it is polled only by the check that runs each second.
periodic_poll_does_not_wait_for_ksoftirqd()
{
	defer cable_plug h1
	cable_pull h1
	child up type ipoib
	trace napi/napi_poll
	wait_for traced '^ *kworker.* napi_poll: .* device c0 ' 3
}

# misuse CASE: of the module in misuse/, which loads only if the case holds.
misuse()
{
	modprobe net_misuse "case=$1"
	rmmod net_misuse
}

queue_pair_number_stays_under_a_provider()
{
	hca_add offering enhanced=1
	defer hca_del offering
	misuse queue_pair_number_stays_under_a_provider
}

add_cases new_guid_is_announced_for_parent_and_child new_broadcast_address_is_announced
add_case new_datagram_link_has_its_mtu new_link_has_mtu 1500
add_case new_connected_link_has_its_mtu new_link_has_mtu 9000 mode connected
add_cases impossible_mtu_makes_no_link minimum_mtu_is_true child_has_one_queue_whatever_it_asks_for \
	child_names_the_namespace_of_its_parent napi_keeps_its_id_and_settings \
	periodic_poll_does_not_wait_for_ksoftirqd
for name in watchdog_fires_though_the_queue_is_stopped_again mtu_is_refused_after_unregistration \
	excess_completions_are_ignored; do
	add_case $name misuse $name
done
on_softib add_cases queue_pair_number_stays_under_a_provider
run_cases "$@"
