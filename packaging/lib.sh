# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the scripts that build packages share.

# shellcheck source=scripts/lib/common.sh
. "${BASH_SOURCE[0]%/*}/../scripts/lib/common.sh"

umask 022
cd "$checkout"
version=$(<VERSION)
[[ $(<debian/changelog) == "ipoib-rs ($version) "* ]] ||
	die "debian/changelog does not start with version $version"

# Copies the sources, with those of upstream, to $work/ipoib-rs-VERSION, and goes there. The copy is removed at exit.
enter_copy()
{
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	mkdir "$work/ipoib-rs-$version"
	tar -c --exclude=./{build,.git,upstream} --exclude-vcs-ignores . |
		tar -x --no-same-owner --no-same-permissions -C "$work/ipoib-rs-$version"
	rust/standalone/copy-upstream "$(scripts/make/upstream)" "$work/ipoib-rs-$version/upstream"
	cd "$work/ipoib-rs-$version"
}

# quietly COMMAND...: shows what the command printed only if it fails.
quietly() { "$@" >"$work/log" 2>&1 || ! cat "$work/log" >&2; }
