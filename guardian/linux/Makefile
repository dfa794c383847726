# SPDX-License-Identifier: GPL-2.0-only
obj-y := dma.o process.o translation.o uaccess.o
