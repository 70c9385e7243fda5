#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The KUnit suites of selftests/kunit: the send ring, the receive ring and the routes.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

KUNIT=/sys/kernel/debug/kunit

setup()
{
	softib_only
	[[ -d $KUNIT ]] || skip "needs CONFIG_KUNIT"
	subnet_up
	sm_start
	wait_for port_is_active sm
	modprobe ipoib_kunit
	defer rmmod ipoib_kunit
}

# passes SUITE
passes()
{
	local results

	put "$KUNIT/ipoib_$1/run" 1
	results=$(<"$KUNIT/ipoib_$1/results")
	say "$(grep '^ .*ok ' <<<"$results")"
	expect_in "$results" "fail:0 skip:0"
	expect "$(grep -c '^ \+ok ' <<<"$results") > 0" "cases that passed"
}

add_case send_ring passes send_ring
add_case recv_ring passes recv_ring
add_case routes passes routes
run_cases "$@"
