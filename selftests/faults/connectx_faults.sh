#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver on mlx5: the limits of a real HCA driver, and a card that dies under traffic.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	connectx_only
	quick_stack
	hosts_up h1 h2
}

# mlx5_core recovers a card at most once in three minutes, so each case leaves it a new one.
replace_card()
{
	hca_del h1 && host_plug h1 && host_attach h1
}

# survives hca_fail|hca_reset MODE: mlx5_core removes the RDMA device, and then makes a new one.
survives()
{
	defer replace_card
	set_mode "$2" h1 h2
	flood_between h1 h2
	[[ $2 == datagram ]] || wait_for connected_both_ways h1 h2
	"$1" h1
	wait_for not test -e /sys/class/infiniband/h1
	not test -e "$SYSFS/h1/class/net/ib0"
	hca_take_name h1
	host_attach h1
	set_mode "$2" h1
	healthy h1 h2
	[[ $2 == datagram ]] || wait_for connected_both_ways h1 h2
}

unloads_while_the_card_is_dead()
{
	defer replace_card
	set_mode connected h1 h2
	flood_between h1 h2
	wait_for connected_both_ways h1 h2
	hca_fail h1
	returns driver_unload "$DRIVER"
	wait_for not test -e /sys/class/infiniband/h1
	hca_take_name h1
	reload_driver
	healthy h1 h2
}

# works_with PARAMETER...
works_with()
{
	ours_only
	defer reload_driver
	reload_driver "$@"
	healthy h1 h2
	transfers 4 h1 h2 4
	set_mode connected h1 h2
	wait_for connected_both_ways h1 h2
	transfers 4 h1 h2 4
}

for mode in datagram connected; do
	add_case "fatal_error_in_${mode}_mode" survives hca_fail $mode
	add_case "function_reset_in_${mode}_mode" survives hca_reset $mode
done
add_cases unloads_while_the_card_is_dead
add_case largest_queues works_with send_queue_size=8192 recv_queue_size=8192
add_case smallest_queues works_with send_queue_size=1 recv_queue_size=1
run_cases "$@"
