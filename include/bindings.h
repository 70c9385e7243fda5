/* SPDX-License-Identifier: GPL-2.0 */

/*
 * The input of bindgen. Names that start with sys_ or SYS_ in these headers stand for C macros,
 * which bindgen cannot see, and hold no logic.
 */

#include "core.h"
#include "backport.h"
#include "net.h"
#include "rdma.h"
#include "trace.h"
#include "twin.h"
