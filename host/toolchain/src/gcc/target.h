// What GCC's own build would tell libgcc about x86-64 Linux with musl.

#define _GNU_SOURCE 1
#define USED_FOR_TARGET 1
#define BITS_PER_UNIT 8
#define MIN_UNITS_PER_WORD 8
#define WIDEST_HARDWARE_FP_SIZE 80
#define HAVE_GAS_HIDDEN 1
#define HAVE_INIT_PRIORITY 1
#define HAVE_LD_EH_FRAME_HDR 1
#define TARGET_DL_ITERATE_PHDR 1
#define GTHREAD_USE_WEAK 0
#define DWARF_REG_TO_UNWIND_COLUMN(number) (number)

#include "ansidecl.h"

// A call pushes a real address, and the unwinder's tables speak of offsets in the slot. The unwinder passes every
// return address that it reads through this function.
#define __builtin_extract_return_addr(address) ((void *)(unsigned long)(unsigned)(unsigned long)(address))
