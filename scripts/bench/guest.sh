# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the benchmark's guests share. scripts/bench/run sets ROWS, DRIVERS, SAMPLES and PROFILE. A guest
# prints lines of JSON, each with some of what is known of the current row, driver and HCA.

# shellcheck source=selftests/lib/lib.sh
. /srv/selftests/lib/lib.sh
WORK=$(mktemp -d)
_ktap=2

# The bytes of one sample of TCP.
STREAM_BYTES=$((64 << 20))
hca='' driver='' row=''

# emit MEMBERS: more about the current row.
emit() { echo "{\"hca\":\"$hca\",\"driver\":\"$driver\",\"row\":\"$row\",$1}"; }

# take_samples COMMAND...: each run of the command prints one.
take_samples()
{
	local values='' i

	for ((i = 0; i < SAMPLES; i++)); do
		values+=,$("$@")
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
