// SPDX-License-Identifier: GPL-2.0

/* One out-of-line function for each inline that Rust calls, written by bindgen. */
#include "shims_generated.c"
