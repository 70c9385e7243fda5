/* SPDX-License-Identifier: GPL-2.0 */
/* What the crate names, and bindgen would not otherwise find. */

#ifdef __BINDGEN__

#define CONSTANT(type, name) const type RUST_CONST_HELPER_##name = name
CONSTANT(size_t, ARCH_KMALLOC_MINALIGN);
CONSTANT(size_t, PAGE_SIZE);
CONSTANT(gfp_t, GFP_ATOMIC);
CONSTANT(gfp_t, GFP_KERNEL);
CONSTANT(gfp_t, GFP_KERNEL_ACCOUNT);
CONSTANT(gfp_t, GFP_NOWAIT);
CONSTANT(gfp_t, __GFP_HIGHMEM);
CONSTANT(gfp_t, __GFP_NOWARN);
CONSTANT(gfp_t, __GFP_ZERO);
const u32 RUST_CONST_HELPER_wq_misc_consts_WORK_CPU_UNBOUND = WORK_CPU_UNBOUND;

/* The driver uses none of these, so the module never asks for them. */
extern struct workqueue_struct *system_bh_wq, *system_bh_highpri_wq;
#ifndef EFSCORRUPTED
#define EFSBADCRC 74
#define EFSCORRUPTED 117
#endif
#ifndef EFTYPE
#define EFTYPE 134
#endif

#endif
