# SPDX-License-Identifier: GPL-2.0
"""An acceptance test for two nodes. It needs Python 3.9 and only the standard library."""
