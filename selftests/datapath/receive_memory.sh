#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A received packet holds only the memory that it is charged for, and may use the reserves of a host
# that swaps over the link.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

setup()
{
	ours_only
	hosts_up h1 h2
	reaches h1 h2
}

waiting_datagrams_hold_what_they_are_charged()
{
	local charged freed

	[[ ! -e /sys/kernel/debug/kmemleak ]] || skip "KASAN's quarantine hides what is freed"
	read -r charged freed < <("$HELPERS/hoard" h1 h2 "${NET4}2" 300)
	expect "$charged > 0 && $freed < 8 * $charged" "KiB freed and charged"
}

# uses_reserves EVENT PATTERN SIZE: a matching allocation for datagrams of that size may use them.
uses_reserves()
{
	modprobe nbd nbds_max=1 || skip "needs CONFIG_BLK_DEV_NBD"
	spawn "$HELPERS/swap_socket"
	wait_for test -e /sys/block/nbd0/pid
	defer set_mode datagram h1 h2
	set_mode connected h1 h2
	reconnects h1 h2
	trace "kmem/$1"
	# They wait in the socket, so the ring needs more pages than its pool has.
	"$TRAFFIC" udp h1 h2 "${NET4}2" "$3" 50
	traced "$2.*__GFP_MEMALLOC" 10
}

add_cases waiting_datagrams_hold_what_they_are_charged
# An older kernel cuts small heads from single pages.
linux_from 6.15 && heads=(kmem_cache_alloc call_site=kmalloc_reserve) || heads=(mm_page_alloc order=0)
add_case heads_may_use_the_reserves uses_reserves "${heads[@]}" 100
add_case pages_may_use_the_reserves uses_reserves mm_page_alloc order=1 60000
run_cases "$@"
