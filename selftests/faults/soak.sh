#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Rounds of random faults and administrator's actions under checksummed TCP, for
# $DURATION seconds. After each, everything must work again unaided. $SEED and
# a round's number decide what the round does, though not its timing.

# shellcheck source=selftests/lib/faults.sh
. "${0%/*}/lib/faults.sh"

DURATION=${DURATION:-30}
SEED=${SEED:-1}
HOSTS=(h1 h2 h3)
# h1 sizes its send queues as mlx5 does, and h2 is like hfi1. Paths to h1 have a service level of
# their own, so the others send on two.
declare -A OPTIONS=(
	[h1]="dma=real,send_queue_blocks=2048,node_guid=0x0002c90300000100"
	[h2]="dma=virtual,mtu=10240"
	[h3]="srq=0"
)

setup()
{
	say "seed $SEED, $DURATION seconds"
	quick_stack
	sm_route_on_sl 1 0x0002c90300000101
	hosts_up "h1,${OPTIONS[h1]}" "h2,${OPTIONS[h2]}" "h3,${OPTIONS[h3]}"
	patient_tcp "${HOSTS[@]}"
	set_mode connected h1 h3
	[[ ! -d $FAILSLAB ]] || allow_slab_faults
}

# pick VARIABLE CHOICE...
pick() { printf -v "$1" %s "${@:2 + RANDOM % ($# - 1):1}"; }

# later COMMAND...: runs when the faults have ended, unless $host loses its interface first.
later() { LATER[$host]+="${*@Q};"; }

# insist COMMAND...: only an HCA that fails verbs excuses an error, and then the next try works.
insist()
{
	local before after

	fabric_counter "$host" failed_verbs before
	"$@" && return
	fabric_counter "$host" failed_verbs after
	expect "$after > $before" "a failed verb as the reason why \"$*\" failed"
	later "$@"
}

# The actions. Each is on $host.

act_down_and_up()
{
	link_down "$host"
	pause "0.0$((RANDOM % 10))"
	insist link_up "$host"
}

act_change_mode()
{
	if link_is "$host" mode datagram; then set_mode connected "$host"; else set_mode datagram "$host"; fi
}

act_change_mtu()
{
	link_is "$host" mode datagram || link_put "$host" mtu $((2044 + RANDOM))
}

act_resize_rings()
{
	local sizes=(rx $((16 << RANDOM % 5)))

	[[ $DATA_PATH == enhanced ]] || sizes+=(tx $((64 << RANDOM % 3)))
	[[ $DRIVER != ipoib_rs ]] || insist on "$host" ethtool -G ib0 "${sizes[@]}"
}

act_change_channels()
{
	[[ $DRIVER != ipoib_rs || $DATA_PATH == enhanced ]] ||
		insist set_channels "$host" $((1 + RANDOM % $(nproc)))
}

act_flush_neighbours() { on "$host" ip neigh flush dev ib0; }

act_join_group() { spawn "$TRAFFIC" join "$host" "239.1.0.$((RANDOM % 4))"; }

act_send_to_group() { "$TRAFFIC" flood "$host" "239.1.0.$((RANDOM % 4))" 1000 20; }

add_child() { on "$1" ip link add link ib0 name "$2" up type ipoib mode "$3"; }

act_add_child()
{
	local mode name=c$((++CHILDREN))

	pick mode datagram connected
	insist add_child "$host" "$name" "$mode"
	later on "$host" ip link del "$name"
}

act_let_groups_overtake() { fault_hold_sl "$host" 1; }

act_restart_subnet_manager() { sm_restart "$PARTITIONS"; }

act_inject_bytes()
{
	local type bytes count qpn longest=2100

	[[ $host != h2 ]] || longest=10200
	qpn=$(link_qpn "$host")
	for ((count = 0; count < 20; count++)); do
		pick type 0800 0806 86dd 8035 ffff
		printf -v bytes %04x 0 "$RANDOM"{,,,,,}
		inject_ud "$host" "$qpn" "$type$bytes" $((16 + RANDOM % longest))
	done
}

# Alone and briefly: the stack itself loses addresses and groups if it is short of memory at "up".
starve()
{
	[[ -d $FAILSLAB ]] || return 0
	put "$FAILSLAB/probability" 10
	pause 1
	put "$FAILSLAB/probability" 0
}

# These two end a round, since they take interfaces away.

end_replug_hca()
{
	local options

	IFS=, read -ra options <<<"${OPTIONS[$host]}"
	hca_del "$host"
	host_plug "$host" "${options[@]}"
	LATER[$host]="host_attach $host"
}

end_reload_driver()
{
	driver_unload "$DRIVER"
	expect_eq "$(fabric_live_objects)" 0 "live objects"
	for host in "${HOSTS[@]}"; do
		LATER[$host]="driver_load $DRIVER; host_attach $host"
	done
}

mapfile -t ACTIONS < <(compgen -A function act_)

round()
{
	local host step count streams=() story='' CHILDREN=0
	local -A LATER

	RANDOM=$((SEED * 1000 + $1))
	stream h1 h2 "${NET4}2"
	streams+=($!)
	stream h3 h1 "${NET6}1"
	streams+=($!)
	((!BULK)) || { forget_bulk h1 && goes_in_bulk h1 20; }
	((RANDOM % 4)) || starve

	defer mend "${HOSTS[@]}"
	for ((count = 4 + RANDOM % 6; count; count--)); do
		pick host "${HOSTS[@]}"
		if ((RANDOM % 2)); then pick step "${FAULTS[@]}"; else pick step "${ACTIONS[@]}"; fi
		story+=" $host:${step#act_}"
		echo "round $1:$story"
		if [[ $step == act_* ]]; then "$step"; else inflict "$step" "$host"; fi
		pause "0.$((RANDOM % 8))"
	done
	# Sometimes long enough for the watchdog.
	((RANDOM % 6)) || pause 7
	pick step end_replug_hca end_reload_driver '' '' '' '' '' ''
	say "round $1:$story${step:+ $host:${step#end_}}"

	[[ ! $step ]] || "$step"
	mend "${HOSTS[@]}"
	for host in "${HOSTS[@]}"; do
		eval "${LATER[$host]:-}"
	done
	healthy h1 h2
	healthy h3 h1
	for step in "${streams[@]}"; do
		stop "$step"
	done
}

soak()
{
	local number=0 end=$((SECONDS + DURATION))

	while ((SECONDS < end)); do
		scoped round $((++number))
		file_is /sys/kernel/warn_count "$_warnings"
	done
	no_checksum_errors "${HOSTS[@]}"
	say "$number rounds with seed $SEED"
}

add_cases soak
run_cases "$@"
