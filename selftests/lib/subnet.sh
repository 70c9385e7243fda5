# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The subnet: softib, OpenSM on an HCA of its own named "sm", and the IPoIB drivers.

PARTITIONS='Default=0x7fff, ipoib: ALL=full;'

# subnet_up: a switch with the subnet manager's HCA, and no OpenSM or driver yet.
subnet_up()
{
	fabric_up
	# A guest that knows its driver to be built in says so with IN_TREE=y.
	if [[ ${IN_TREE:-} != y && (-d /sys/module/ipoib_rs || -d /sys/module/ib_ipoib) ]]; then
		skip "an IPoIB driver is loaded, and may be in use"
	fi
	defer _subnet_down
	hca_add sm softib:srq=0
}

_subnet_down()
{
	local live status=0

	driver_unload ipoib_rs ib_ipoib || status=1
	live=$(fabric_live_objects)
	[[ $live == 0 ]] || ! say "$live verbs objects outlive the drivers" || status=1
	sm_stop && hca_del_all && return $status
}

# sm_start [LINE...]: starts OpenSM with these lines as its partitions.conf, by default $PARTITIONS.
# SM_HCA and SM_CONFIG choose another HCA and an options file.
sm_start()
{
	printf '%s\n' "${@:-$PARTITIONS}" >"$WORK/partitions.conf"
	# shellcheck disable=SC2154
	# The short sweep makes up for the traps that OpenSM ignores in a burst. The
	# long timeout is for an emulated CPU.
	OSM_CACHE_DIR=$WORK OSM_TMP_DIR=$WORK opensm --config "${SM_CONFIG:-/dev/null}" \
		--guid "$(port_guid "${SM_HCA:-sm}")" \
		--Pconfig "$WORK/partitions.conf" --log_file "$WORK/opensm.log" \
		--sweep 2 --timeout 2000 >/dev/null 2>&1 {_ktap}>&- &
	put "$WORK/opensm.pid" $!
	disown
}

# sm_route_on_sl SL PORT-GUID: an OpenSM that starts from now on gives the paths to that port that
# service level. Other paths, and the groups, keep level 0.
sm_route_on_sl()
{
	SM_CONFIG=$WORK/qos.conf
	printf '%s\n' 'qos TRUE' "qos_policy_file $WORK/qos-policy.conf" >"$SM_CONFIG"
	printf '%s\n' qos-ulps 'default : 0' "any, target-port-guid $2 : $1" end-qos-ulps \
		>"$WORK/qos-policy.conf"
}

# sm_stop: OpenSM dies as in a crash, and its port is free on return.
sm_stop()
{
	local pid

	[[ -s $WORK/opensm.pid ]] || return 0
	read -r pid <"$WORK/opensm.pid"
	: >"$WORK/opensm.pid"
	kill -KILL "$pid" && poll not test -e "/proc/$pid"
}

# sm_restart [LINE...]
sm_restart() { sm_stop && sm_start "$@"; }

# sm_reload [LINE...]: the running OpenSM takes new partitions and sweeps the fabric.
sm_reload()
{
	printf '%s\n' "${@:-$PARTITIONS}" >"$WORK/partitions.conf"
	kill -HUP "$(<"$WORK/opensm.pid")"
}

# sa ARGUMENT...: saquery as a trusted client, which sees every member of a group.
sa() { saquery --Ca "$(hca_device sm)" --smkey 1 --timeout 5000 "$@"; }

# driver_load DRIVER [PARAMETER...]: load ib_ipoib first where a test needs both.
driver_load()
{
	local beside=()

	[[ $1 != ipoib_rs || ! -d /sys/module/ib_ipoib ]] || beside=(ports=all)
	modprobe "$1" "${beside[@]}" "${@:2}"
}

# driver_unload DRIVER...: those that are loaded.
driver_unload()
{
	local driver

	for driver; do
		[[ -d /sys/module/$driver ]] || continue
		[[ $driver != ib_ipoib || -d /sys/module/ipoib_rs ]] || close_connections
		rmmod "$driver" || return
	done
}

# ib_ipoib can free a CQ before the RC QPs that use it, which is a kernel
# warning. So it must have no connection when it is unloaded. While our driver
# is loaded too, that is up to the test.
close_connections()
{
	local link hca

	for link in /sys/class/net/* "$SYSFS"/*/class/net/*; do
		! file_is "$link/type" 32 || put "$link/flags" $(($(<"$link/flags") & ~1))
	done
	for hca in "$FABRIC_DEBUG"/*/; do
		hca=${hca%/}
		poll hca_count_is "${hca##*/}" live_rc_qp 0 || say "${hca##*/} still has connections"
	done
}

# port_links PORT [DRIVER]: sets LINKS to the port's interfaces in the initial namespace.
port_links()
{
	local guid path address

	guid=$(port_guid "$1") || return
	LINKS=()
	for path in /sys/class/net/*/address; do
		# Another port's interface may be on its way out.
		read -r address 2>/dev/null <"$path" || continue
		[[ ${address//:/} == ????????????????????????"${guid#0x}" ]] || continue
		path=${path%/address}
		# In enhanced mode ib_ipoib is "mlx5_core[ib_ipoib]", and behind the switch ours is "ipoib_rs[ib_ipoib]".
		[[ $# == 1 || $(ethtool -i "${path##*/}") == "driver: "@("$2"?(\[*\])|"mlx5_core[$2]")$'\n'* ]] || continue
		LINKS+=("${path##*/}")
	done
}

# port_has_link PORT [DRIVER]: as port_links, and fails if there is none.
port_has_link() { port_links "$@" && ((${#LINKS[@]})); }

# hca_count_reaches HCA COUNTER VALUE
hca_count_reaches()
{
	local count

	fabric_counter "$1" "$2" count && ((count >= $3))
}

# hca_count_is HCA COUNTER VALUE
hca_count_is()
{
	local count

	fabric_counter "$1" "$2" count && ((count == $3))
}

# waiting_buffers HCA: prints how many receives have been posted that no packet has used.
waiting_buffers()
{
	awk '$1 == "recv_wrs" { n += $2 } $1 ~ /^(ud|rc|mads)_received$/ { n -= $2 } END { print n }' \
		"$FABRIC_DEBUG/$1/counters"
}

# has_buffers HCA COUNT
has_buffers() { (($(waiting_buffers "$1") >= $2)); }

# rises HCA COUNTER COMMAND...: the command makes a counter of the fabric rise.
rises()
{
	local before

	fabric_counter "$1" "$2" before
	"${@:3}"
	wait_for hca_count_reaches "$1" "$2" $((before + 1))
}
