# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the benchmark's guests share. scripts/bench/run sets ROWS, DRIVERS, SAMPLES and PROFILE. A guest
# prints lines of JSON, each with some of what is known of the current row, driver and HCA.

BULK=1
# shellcheck source=selftests/lib/lib.sh
. /srv/selftests/lib/lib.sh
# shellcheck source=scripts/bench/loads.sh
. /srv/scripts/bench/loads.sh
WORK=$(mktemp -d)
_ktap=2

# The bytes of one sample of TCP.
STREAM_BYTES=$((64 << 20))
# RFC 2544's range for benchmarks.
CROWD_NET=198.18.0.0
hca='' driver='' row=''

# emit MEMBERS: more about the current row.
emit() { echo "{\"hca\":\"$hca\",\"driver\":\"$driver\",\"row\":\"$row\",$1}"; }

# take_samples COMMAND...: each run of the command prints one.
take_samples()
{
	local values='' i

	for ((i = 0; i < SAMPLES; i++)); do
		values+=,$("$@") || return
	done
	emit "\"samples\":[${values#,}]"
}

# profiled COMMAND...: with PROFILE, also prints where its instructions went. See profile.c.
profiled()
{
	[[ $PROFILE ]] || { "$@" && return; }
	cat /proc/kallsyms >/run/vm/kallsyms
	printf 1 1<>/run/vm/profiling
	"$@"
	printf 0 1<>/run/vm/profiling
	echo "Profile of $row with $driver, $hca HCA" >&2
	sort -rn /run/vm/profile | awk -f /srv/scripts/bench/profile.awk | c++filt >&2
}

# streams [OPTION...] SENDERS: one sample. See streams.c.
streams() { /srv/build/bench/streams "$@" $STREAM_BYTES; }

# load ARGUMENT...: one sample. See load.c.
load() { /srv/build/bench/load "$@"; }

route_h3_through_h2()
{
	on h2 sysctl -q net.ipv4.ip_forward=1 net.ipv4.conf.{all,ib0}.send_redirects=0
	on h1 ip route add "${NET4}3" via "${NET4}2"
	on h3 ip route add "${NET4}1" via "${NET4}2"
}

# add_crowd COUNT: each neighbour of h1 is another QPN on h2's port. No such QP exists, so the packets
# end at its HCA.
add_crowd()
{
	local address

	address=$(link_get h2 address)
	awk -v count="$1" -v first=$CROWD_NET -v gid="${address:12}" 'BEGIN {
		print "route replace", first "/15 dev ib0"
		sub(/0\.0$/, "", first)
		for (i = 0; i < count; i++)
			printf "neigh replace %s%d.%d dev ib0 lladdr 00:10:%02x:%02x:%s\n",
				first, i / 256, i % 256, i / 256, i % 256, gid
	}' | on h1 ip -batch -
}

# add_counters 1|-1: adds both HCAs' counters to the array "counts", or subtracts them.
add_counters()
{
	local name value

	while read -r name value; do
		counts[$name]=$((${counts[$name]:-0} + $1 * value))
	done < <(cat "$FABRIC_DEBUG"/h[12]/counters)
}

# cycles NEIGHBOURS PACKETS: every packet reaches h2 with no path query. Sets "cost".
cycles()
{
	local -A counts=()

	add_counters -1
	# shellcheck disable=SC2034
	cost=$(on h1 /srv/build/bench/cycle $CROWD_NET "$1" "$2") || fail "cannot send"
	pause 0.2
	add_counters 1
	((counts[drop_no_qp] == $2 && counts[sa_paths_sent] == 0))
}

# pin_vectors HOST CPU [CPUS]: deals the completion vectors of its card out to so many CPUs from that one.
pin_vectors()
{
	local irq vector

	while read -r irq vector; do
		put "/proc/irq/$irq/smp_affinity_list" $(($2 + vector % ${3:-1}))
	done < <(sed -En "s/^ *([0-9]+):.* mlx5_comp([0-9]+)@pci:$(hca_function "$1")$/\1 \2/p" /proc/interrupts)
}

# partition_mtu 2044|4092: for h1 and h2.
partition_mtu()
{
	sm_restart "Default=0x7fff, ipoib, mtu=$(($1 == 2044 ? 4 : 5)): ALL=full;"
	link_flap h1 h2
	wait_for link_is h1 mtu "$1"
	wait_for link_is h2 mtu "$1"
}

# big_tcp BYTES HOST...: the size of the largest packets of GSO and GRO.
big_tcp()
{
	local host

	for host in "${@:2}"; do
		on "$host" ip link set ib0 gso_max_size "$1" gro_max_size "$1" \
			gso_ipv4_max_size "$1" gro_ipv4_max_size "$1"
	done
}

# subnet_of HOST...: as hosts_up. Clean-up ends all connections first, which ib_ipoib needs.
subnet_of()
{
	hosts_up "$@"
	defer close_connections
}

# use_mode MODE PEER...: on return, traffic between h1 and each peer takes that transport.
use_mode()
{
	local peer

	# A child of ib_ipoib has no file for its mode.
	for peer in h1 "${@:2}"; do
		[[ $(on "$peer" ip -d link show ib0) == *" mode $1 "* ]] ||
			on "$peer" ip link set ib0 type ipoib mode "$1"
	done
	for peer in "${@:2}"; do
		reaches h1 "$peer"
		[[ $1 == datagram ]] || wait_for pings_at 4 h1 "$peer" 65520 -M "do"
	done >/dev/null
}

# mlx5's moderation counts the host's microseconds, in which this guest does a hundredth of the work
# of a real CPU. Left alone, it would interrupt for nearly every packet.
slow_moderation()
{
	local host

	for host; do
		on "$host" ethtool -C ib0 adaptive-rx off adaptive-tx off \
			rx-usecs 4000 rx-frames 64 tx-usecs 4000 tx-frames 32
	done
}

# The card delivers far faster than this guest receives, so a ring that is smaller than TCP's window
# overflows now and then, and the sample then counts TCP's recovery too.
deep_rings()
{
	local host

	for host; do
		on "$host" ethtool -G ib0 rx 2048
	done
}

# each_driver DRIVERS COMMAND...: runs it once for each, cleans up after it, and exits if it fails.
each_driver()
{
	local status

	for driver in $1; do
		(_fail_on_error; "${@:2}"; _run_deferred)
		status=$?
		((status == 0)) || exit $status
	done
}

# Seeds the kernel's random generator. Until then, choosing an IP identifier can cost more than
# all the rest of a send.
head -c1 /dev/random >/dev/null
