# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the host's scripts share: where things are, and how to enter the build root.

set -euo pipefail

checkout=$(realpath "${BASH_SOURCE[0]%/*}/../..")
cache=$(realpath -m "${IPOIB_RS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ipoib-rs}")

# The guest's kernel, which scripts/with-series chooses: 7.3, another series, "patched", or arm64-SIZE.
SERIES=${IPOIB_RS_SERIES:-7.3}
[[ $SERIES == arm64-* ]] && arch=arm64 || arch=x86
# The link in the cache that names its directory. Another series shares the cache of 7.3.
[[ $SERIES == [0-9]* && $SERIES != 7.3 ]] && LINUX=$SERIES linux_link=linux-$SERIES || LINUX=7.3 linux_link=linux

# The first lines of the kernel's warnings and of its checkers' reports.
REPORTS='WARNING:|BUG:|Oops|Call Trace:|Kernel panic|UBSAN:|INFO: (task|rcu|trying)'
REPORTS+='|DMA-API: .*(device driver|exceeded|cacheline)|unreferenced object'
REPORTS+='|unregister_netdevice: waiting|stalled pool shutdown'

note() { echo "==> $*" >&2; }

die()
{
	echo "${0##*/}: $*" >&2
	exit 1
}

check_kernel_name()
{
	[[ $1 == stock || $1 == debug ]] || die "no kernel named \"$1\": choose stock or debug"
}

check_hca_name()
{
	[[ $1 == softib || $1 == connectx ]] || die "no HCA named \"$1\": choose softib or connectx"
}

# Prints the name of the guest kernel's directory in the cache, such as linux-7.3.4.
linux_dir() { readlink "$cache/$linux_link"; }

# in_root [BWRAP-OPTION...] COMMAND...
#
# Runs a command in the build root, with no network. The cache is /mnt and the
# checkout /srv wherever they really are, because Kbuild records absolute
# paths. The caller appears as root, so the guest sees a root that root owns.
# For arm64 the compilers are told to cross-compile, and /run/arm64 is that guest's root.
in_root()
{
	local user=() cross=()

	[[ $arch == x86 ]] || cross=(--ro-bind-try "$cache/arm64-root" /run/arm64
		--setenv ARCH arm64 --setenv CROSS_COMPILE aarch64-linux-gnu-)
	((EUID == 0)) || user=(--unshare-user --uid 0 --gid 0)
	bwrap "${user[@]}" --unshare-net --unshare-pid --die-with-parent \
		--ro-bind "$cache/root" / --dev /dev --proc /proc --tmpfs /tmp --tmpfs /run \
		--bind "$cache" /mnt --bind "$checkout" /srv --chdir /srv \
		--clearenv --setenv PATH /usr/sbin:/usr/bin --setenv HOME /tmp --setenv UPSTREAM /mnt/linux/src \
		"${cross[@]}" "$@"
}

# locked FILE COMMAND...: runs the command while nobody else holds FILE.
locked()
{
	mkdir -p "${1%/*}"
	(
		flock -n 9 || {
			note "Waiting for another run to release $1"
			flock 9
		}
		"${@:2}"
	) 9>>"$1"
}

# run_kbuild KERNEL DIRECTORY MAKE-ARGUMENT...: builds in build/DIRECTORY.
run_kbuild()
{
	local make=(make -j"$(nproc)" --no-print-directory -C "/mnt/$(linux_dir)/$1" SELFTEST_MODULES=y "${@:3}")

	if [[ $LINUX == 7.3 ]]; then
		make+=(M=/srv MO="/srv/build/$2")
	else
		make=(scripts/make/link-sources "build/$2" "${make[@]}" M="/srv/build/$2")
	fi
	locked "$checkout/build/$2.lock" in_root "${make[@]}"
}

# build_modules KERNEL DIRECTORY [MAKE-ARGUMENT...]
build_modules() { run_kbuild "$@" modules; }
