# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The one file that a test sources.

set -u -o pipefail

# The runner preloads a library for line buffering, which slows every command.
unset LD_PRELOAD

# The driver under test. With ib_ipoib, a run checks the tests and the fabric.
DRIVER=${DRIVER:-ipoib_rs}

# What the HCAs are: softib or connectx.
HCA=${HCA:-softib}

# How hosts_up sets our interfaces up: verbs (one queue), channels (all that plain verbs allow) or
# enhanced.
DATA_PATH=${DATA_PATH:-verbs}

# With 1, hosts_up leaves bulk connections on. They would take TCP away from the paths that most tests are about.
BULK=${BULK:-0}

# 1 under "make test-full".
FULL=${FULL:-0}

LIB=${BASH_SOURCE[0]%/*}
HELPERS=${HELPERS:-$LIB/..}
TRAFFIC=$HELPERS/traffic

# shellcheck source=selftests/lib/cases.sh
. "$LIB/cases.sh"
# shellcheck source=selftests/lib/checks.sh
. "$LIB/checks.sh"
# shellcheck source=selftests/lib/fabric.sh
. "$LIB/fabric.sh"
# shellcheck source=selftests/lib/connectx.sh
[[ $HCA != connectx ]] || . "$LIB/connectx.sh"
# shellcheck source=selftests/lib/subnet.sh
. "$LIB/subnet.sh"
# shellcheck source=selftests/lib/hosts.sh
. "$LIB/hosts.sh"
# shellcheck source=selftests/lib/bulk.sh
. "$LIB/bulk.sh"
# shellcheck source=selftests/lib/groups.sh
. "$LIB/groups.sh"
# shellcheck source=selftests/lib/tracing.sh
. "$LIB/tracing.sh"

# ours_only: the rest of the case is about something that ib_ipoib does not have.
ours_only() { [[ $DRIVER == ipoib_rs ]] || skip "not a feature of $DRIVER"; }

softib_only() { [[ $HCA == softib ]] || skip "needs softib"; }

connectx_only() { [[ $HCA == connectx ]] || skip "needs the emulated ConnectX"; }

# linux_from MAJOR.MINOR: the kernel is at least that.
linux_from()
{
	local major minor

	IFS=.- read -r major minor _ </proc/sys/kernel/osrelease
	((major * 100 + minor >= ${1%.*} * 100 + ${1#*.}))
}

# needs_linux MAJOR.MINOR FEATURE: the rest of the case is about something that older kernels lack.
needs_linux() { linux_from "$1" || skip "needs Linux $1 for $2"; }

# verbs_only: the rest of the case is about datagrams on the driver's own queue pairs.
verbs_only() { [[ $DATA_PATH != enhanced ]] || skip "needs datagrams on plain verbs"; }

# on_softib COMMAND...: the cases that the command adds are skipped on another HCA.
on_softib() { _precondition=softib_only "$@"; }
