/* SPDX-License-Identifier: GPL-2.0 */
/* What mlx5_ifc.h expects from the rest of the kernel's headers. */

typedef unsigned char u8;

#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]

#include "mlx5_ifc.h"
