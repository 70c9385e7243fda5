#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel's own tests of a network driver, unmodified, with h1's ib0 as NETIF.
# KSRC names the kernel source; the default is that of the build root.

# shellcheck source=selftests/lib/lib.sh
. "${0%/*}/lib/lib.sh"

KSRC=${KSRC:-/mnt/linux/src}
TESTS=tools/testing/selftests/drivers/net
NET_LIB=tools/testing/selftests/net/lib

# The tests look for their helpers beside themselves, so they run from a copy.
setup()
{
	[[ -d $KSRC/$TESTS ]] || skip "needs the kernel source in KSRC"
	tar -C "$KSRC" -c $TESTS/{lib,ping.py,stats.py,queues.py,napi_id.py,ring_reconfig.py,hw/{lib,irq.py}} \
		$NET_LIB/py tools/net/ynl/pyynl Documentation/netlink/specs | tar -C "$WORK" -x
	hosts_up h1 h2
}

# The kernel's netlink library has no description of the link kind "ipoib", and stats.py stops at
# any link of that kind, ib_ipoib's too. Loaded first, ib_ipoib takes the kind and ours has none.
shed_link_kind()
{
	driver_unload "$DRIVER"
	driver_load ib_ipoib
	driver_load "$DRIVER"
	host_attach h1
	host_attach h2
}

# Only mlx5 tells which interrupt a queue has, and only in enhanced mode.
run_irq_script()
{
	clang -O2 -target bpf -I"/usr/include/$(uname -m)-linux-gnu" -c -xc -o "$WORK/$NET_LIB/xdp_dummy.bpf.o" - \
		<<<'__attribute__((section("xdp"))) int pass(void *context) { return 2; }'
	host_add h3 enhanced=1
	host_attach h3
	wait_for has_carrier h3
	NETIF=ib0 ip netns exec h3 python3 "$WORK/$TESTS/hw/irq.py" >"$WORK/irq.tap" 2>&1 || :
}

# run_script NAME [HELPER]: once, for all of its cases.
run_script()
{
	[[ ! -e $WORK/$1.tap ]] || return 0
	[[ $1 != irq ]] || { run_irq_script && return; }
	(($# == 1)) || cc -o "$WORK/$2" "$KSRC/$2.c"
	[[ $1 != stats ]] || shed_link_kind
	reaches h1 h2
	NETIF=ib0 LOCAL_V4=${NET4}1 LOCAL_V6=${NET6}1 REMOTE_V4=${NET4}2 REMOTE_V6=${NET6}2 \
		REMOTE_TYPE=netns REMOTE_ARGS=h2 \
		ip netns exec h1 python3 "$WORK/$TESTS/$1.py" -T 'test_xdp*' >"$WORK/$1.tap" 2>&1 || :
}

# kernel_case passes|may_skip CASE SCRIPT [HELPER]
#
# A case that cannot bring about the state that it tests says XFAIL, which is reported as a skip.
kernel_case()
{
	local output nl=$'\n'

	[[ $3 == ping ]] || ours_only
	[[ $3 != irq ]] || connectx_only
	[[ $3 != queues || $2 != *_queues || -d $SYSFS/h1/class/net/ib0/queues/rx-0 ]] || skip "needs CONFIG_RPS"
	[[ $2 != check_xsk ]] || grep -q ^XDP /proc/net/protocols || skip "needs CONFIG_XDP_SOCKETS"
	run_script "${@:3}"
	output=$(<"$WORK/$3.tap")$nl
	[[ $output =~ ${nl}ok\ [0-9]+\ $3\.$2(\ \#\ (SKIP|XFAIL)\ ([^$nl]*))?$nl ]] || fail "$output"
	[[ ${BASH_REMATCH[1]} ]] || return 0
	[[ $1 == may_skip ]] || fail "skipped: ${BASH_REMATCH[3]}"
	skip "${BASH_REMATCH[3]}"
}

# add_script SCRIPT HELPER CASE...: a case that ends in "?" need not apply to the device.
add_script()
{
	local name outcome

	for name in "${@:3}"; do
		if [[ $name == *\? ]]; then outcome=may_skip; else outcome=passes; fi
		add_case "$1.${name%\?}" kernel_case $outcome "${name%\?}" "$1" ${2:+"$2"}
	done
}

add_script ping "" test_default_v4 test_default_v6
add_script napi_id $TESTS/napi_id_helper test_napi_id
add_script queues $NET_LIB/xdp_helper get_queues "addremove_queues?" check_down "check_xsk?"
add_script ring_reconfig "" channels ringparam "reconfig_tx_stall?"
add_script irq "" check_irqs_reported check_reconfig_queues check_reconfig_xdp check_down
add_script stats "" "check_pause?" "check_fec?" "check_fec_hist?" pkt_byte_sum qstat_by_ifindex \
	check_down procfs_hammer procfs_downup_hammer
run_cases "$@"
