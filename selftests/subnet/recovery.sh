#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Traffic comes back unaided after the fabric, the subnet manager or a peer fails.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup() { hosts_up h1 h2; }

# Groups as well as paths work, in both directions.
recovers()
{
	wait_for has_carrier h1 h2
	reaches h1 h2
	"$TRAFFIC" reach h2 h1 239.0.0.1 100
}

cable_pull_and_replug()
{
	reaches h1 h2
	cable_pull h1
	wait_for link_is h1 carrier 0
	cable_plug h1
	recovers
}

subnet_manager_starts_late()
{
	sm_stop
	for host in h1 h2; do
		cable_pull "$host"
		wait_for link_is "$host" carrier 0
		on "$host" ip link set ib0 down
		cable_plug "$host"
		on "$host" ip link set ib0 up
	done
	link_is h1 carrier 0
	sm_start
	recovers
}

rejoins_after()
{
	local joins

	joins=$(fabric_counter h1 sa_joins_sent)
	"$@"
	wait_for hca_count_reaches h1 sa_joins_sent $((joins + 3))
	recovers
}

lid_change()
{
	reaches h2 h1
	sm_stop
	printf '%s 0x0040 0x0040\n\n' "$(port_guid h1)" >"$WORK/guid2lid"
	sm_start
	wait_for file_is /sys/class/infiniband/h1/ports/1/lid 0x40
	recovers
}

# broadcast_join_fails drop|refuse CAUSE
broadcast_join_fails()
{
	local joins line="ib0: cannot join the broadcast group ff12:401b:ffff:"

	ours_only
	defer fault_clear h1
	on h1 ip link set ib0 down
	fault_sa_join h1 "$1"
	joins=$(counter h1 join_failures)
	on h1 ip link set ib0 up
	wait_for counter_reaches h1 join_failures $((joins + 2))
	link_is h1 carrier 0
	wait_for logged ": $2; retrying"
	expect_eq "$(log_count "$line")" 1 "the number of log lines"
	fault_clear h1
	recovers
}

# path_query_fails drop|refuse
path_query_fails()
{
	ours_only
	defer fault_clear h1
	fault_sa_path h1 "$1"
	link_flap h1
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	counted h1 path_failures "$TRAFFIC" flood h1 "${NET4}2" 100 1
	fault_clear h1
	wait_for pings h1 "${NET4}2"
}

# The sender knows neither the link address nor the path.
first_packet_is_not_lost()
{
	link_flap h1 h2
	"$TRAFFIC" reach h2 h1 "${NET4}255" 100
	"$TRAFFIC" udp h1 h2 "${NET4}2" 1000 1
}

first_packet_waits_for_a_slow_path_query()
{
	local queries received

	ours_only
	defer fault_clear h1
	# Or an answer to h2's neighbour probes would look the path up first.
	on h2 ip neigh flush dev ib0
	link_flap h1
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	queries=$(fabric_counter h1 sa_paths_sent)
	fault_sa_path h1 drop
	spawn "$TRAFFIC" udp h1 h2 "${NET4}2" 1000 3
	received=$!
	wait_for hca_count_reaches h1 sa_paths_sent $((queries + 1))
	fault_clear h1
	wait "$received"
}

idle_peer_ages_out()
{
	local handles

	ours_only
	age_quickly h1
	know_peer h1 "${NET4}2" "$(link_get h2 address)"
	know_peer h2 "${NET4}1" "$(link_get h1 address)"
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 1
	handles=$(fabric_counter h1 live_ah)
	wait_for not hca_count_reaches h1 live_ah "$handles"
	"$TRAFFIC" udp h1 h2 "${NET4}2" 100 1
}

hca_removed_under_traffic()
{
	flood_between h1 h2
	hca_del h2
	not test -e "$SYSFS/h2/class/net/ib0"
	hca_add h2
	host_attach h2
	on h1 ip neigh flush dev ib0
	recovers
}

unload_under_traffic()
{
	flood_between h1 h2
	driver_unload "$DRIVER"
	expect_eq "$(fabric_live_objects)" 0 "live objects"

	driver_load "$DRIVER" send_queue_size=512 recv_queue_size=16
	host_attach h1
	host_attach h2
	recovers
}

add_cases first_packet_is_not_lost first_packet_waits_for_a_slow_path_query idle_peer_ages_out \
	cable_pull_and_replug subnet_manager_starts_late
add_case subnet_manager_restarts rejoins_after sm_restart
add_case client_reregistration rejoins_after port_reregister h1
add_cases lid_change
on_softib add_case refused_join_is_logged_once broadcast_join_fails refuse "the SA refused"
on_softib add_case unanswered_join_is_logged_once broadcast_join_fails drop "the SA does not answer"
add_case refused_path_query path_query_fails refuse
add_case unanswered_path_query path_query_fails drop
add_cases hca_removed_under_traffic unload_under_traffic
run_cases "$@"
