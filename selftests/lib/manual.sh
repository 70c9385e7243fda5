# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Taking examples from the manual, so that a test runs what a reader would.

# The default is that of the guest.
DOCUMENTATION=${DOCUMENTATION:-/srv/Documentation}

needs_the_manual() { [[ -d $DOCUMENTATION ]] || skip "needs the manual in DOCUMENTATION"; }

# example PAGE COMMENT: prints the block of code that starts with the line "# COMMENT".
example() { sed -n "\\|^# $2\$|,/^\`\`\`/p" "$DOCUMENTATION/$1.md" | grep -v '^```'; }
