#include "textflag.h"

// func step(crc uint32, p []byte) uint32
TEXT ·step(SB), NOSPLIT, $0-36
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	JMP  words

word:
	CRC32Q (SI), AX
	ADDQ   $8, SI

words:
	SUBQ $8, CX
	JGE  word
	ADDQ $8, CX
	JZ   done

single:
	CRC32B (SI), AX
	INCQ   SI
	DECQ   CX
	JNZ    single

done:
	MOVL AX, ret+32(FP)
	RET

// FOLD moves each lane of acc forward by the keys in Z4, and adds next to it.
#define FOLD(acc, next) \
	VPCLMULQDQ $0x00, Z4, acc, Z5 \
	VPCLMULQDQ $0x11, Z4, acc, acc \
	VPTERNLOGD $0x96, next, Z5, acc

// func fold(crc uint32, p []byte, keys *[2][2]uint64) uint32
TEXT ·fold(SB), NOSPLIT, $64-44
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ keys+32(FP), DX

	VMOVD           AX, X0
	VPXORD          (SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	VBROADCASTI32X4 (DX), Z4
	JMP             blocks

block:
	FOLD(Z0, (SI))
	FOLD(Z1, 64(SI))
	FOLD(Z2, 128(SI))
	FOLD(Z3, 192(SI))

blocks:
	ADDQ $256, SI
	SUBQ $256, CX
	JNZ  block

	VBROADCASTI32X4 16(DX), Z4
	FOLD(Z0, Z1)
	FOLD(Z0, Z2)
	FOLD(Z0, Z3)

	// These 64 bytes have the same checksum as the whole.
	VMOVDQU64 Z0, (SP)
	VZEROUPPER
	XORL      AX, AX
	CRC32Q    0(SP), AX
	CRC32Q    8(SP), AX
	CRC32Q    16(SP), AX
	CRC32Q    24(SP), AX
	CRC32Q    32(SP), AX
	CRC32Q    40(SP), AX
	CRC32Q    48(SP), AX
	CRC32Q    56(SP), AX
	MOVL      AX, ret+40(FP)
	RET
