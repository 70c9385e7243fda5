#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each fault of the catalogue, alone: it strikes, it ends, and traffic comes back unaided.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

setup()
{
	quick_stack
	hosts_up h1 h2
	patient_tcp h1 h2
}

return_to_bulk()
{
	forget_bulk h1
	goes_in_bulk h1 20
	stop "$STREAM"
}

recovers_from()
{
	# In enhanced mode the driver posts no datagrams, and so has none to complete.
	[[ $1 != @(ud_completions_held|ud_posts_fail|send_chains_cut|large_posts_refused) ]] || verbs_only
	# Further channels get their queue pairs at "up", which would then fail. "unwinding" tests that.
	if [[ $DATA_PATH,$1 == channels,no_queue_pairs ]]; then
		defer set_channels h1 "$(nproc)"
		set_channels h1 1
	fi
	defer link_up h1
	defer mend h1
	((!BULK)) || { stream h1 h2 "${NET4}2" && STREAM=$!; }
	scoped strike "$1"
	mend h1
	healthy h1 h2
	((!BULK)) || return_to_bulk
	link_is h1 mode datagram || wait_for connected_both_ways h1 h2
}

for fault in "${FAULTS[@]}"; do
	# An emulated ConnectX has the faults of the cable and of the subnet manager alone.
	[[ ${FAULT_COMMAND[$fault]} == *fault_* ]] && where=on_softib || where=''
	$where add_case "$fault" recovers_from "$fault"
done
run_cases "$@"
