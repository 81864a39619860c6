#include "textflag.h"

// ADD32 adds the 32 bytes at an offset from base to the checksum in sum.
#define ADD32(offset, base, sum) \
	CRC32Q (offset+0)(base), sum  \
	CRC32Q (offset+8)(base), sum  \
	CRC32Q (offset+16)(base), sum \
	CRC32Q (offset+24)(base), sum

// func Update(crc uint32, p []byte) uint32
TEXT ·Update(SB), NOSPLIT, $0-36
	MOVQ p_len+16(FP), CX
	CMPQ CX, ·stepBelow(SB)
	JGE  long
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	SUBQ $32, CX
	JLT  sixteen

thirtytwo:
	ADD32(0, SI, AX)
	ADDQ $32, SI
	SUBQ $32, CX
	JGE  thirtytwo

	// The low five bits of CX say what is left.
sixteen:
	TESTB  $16, CX
	JZ     eight
	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	ADDQ   $16, SI

eight:
	TESTB  $8, CX
	JZ     rest
	CRC32Q (SI), AX
	ADDQ   $8, SI

rest:
	ANDL $7, CX
	JZ   done

single:
	CRC32B (SI), AX
	INCQ   SI
	DECL   CX
	JNZ    single

done:
	MOVL AX, ret+32(FP)
	RET

long:
	JMP ·updateLong(SB)

// FINISH sums the 64 bytes on the stack, which have the same checksum as all
// that was folded into them.
#define FINISH \
	VZEROUPPER       \
	XORL AX, AX      \
	ADD32(0, SP, AX) \
	ADD32(32, SP, AX)

// Below 512 bits, multiplying is no faster than the CRC32 instruction. But they
// run side by side, so each takes every other 64 bytes.
//
// SKIP sums the 64 bytes at an offset, and loads next from the bytes after them.
// With the sum added to those, the 64 count as zeros. low is next's first lane.
#define SKIP(offset, low, next) \
	ADD32(offset, SI, AX)             \
	ADD32(offset+32, SI, AX)          \
	VMOVD AX, low                     \
	VPXOR (offset+64)(SI), next, next \
	XORL  AX, AX

// FOLD moves each lane of acc forward by keys, and adds next to it.
#define FOLD(keys, spare, acc, next) \
	VPCLMULQDQ $0x00, keys, acc, spare \
	VPCLMULQDQ $0x11, keys, acc, acc   \
	VPXOR      next, spare, spare      \
	VPXOR      spare, acc, acc

#define FOLD128(acc, next) FOLD(X8, X9, acc, next)
#define FOLD256(acc, next) FOLD(Y4, Y5, acc, next)

// func fold128(crc uint32, p []byte, keys *[2][2]uint64) uint32
TEXT ·fold128(SB), NOSPLIT, $64-44
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ keys+32(FP), DX

	SKIP(0, X0, X0)
	VMOVDQU 80(SI), X1
	VMOVDQU 96(SI), X2
	VMOVDQU 112(SI), X3
	SKIP(128, X4, X4)
	VMOVDQU 208(SI), X5
	VMOVDQU 224(SI), X6
	VMOVDQU 240(SI), X7
	VMOVDQU (DX), X8
	JMP     blocks

block:
	SKIP(0, X10, X10)
	FOLD128(X0, X10)
	FOLD128(X1, 80(SI))
	FOLD128(X2, 96(SI))
	FOLD128(X3, 112(SI))
	SKIP(128, X10, X10)
	FOLD128(X4, X10)
	FOLD128(X5, 208(SI))
	FOLD128(X6, 224(SI))
	FOLD128(X7, 240(SI))

blocks:
	ADDQ $256, SI
	SUBQ $256, CX
	JNZ  block

	VMOVDQU 16(DX), X8
	FOLD128(X0, X4)
	FOLD128(X1, X5)
	FOLD128(X2, X6)
	FOLD128(X3, X7)
	VMOVDQU X0, (SP)
	VMOVDQU X1, 16(SP)
	VMOVDQU X2, 32(SP)
	VMOVDQU X3, 48(SP)
	FINISH
	MOVL    AX, ret+40(FP)
	RET

// func fold256(crc uint32, p []byte, keys *[2][2]uint64) uint32
TEXT ·fold256(SB), NOSPLIT, $64-44
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ keys+32(FP), DX

	SKIP(0, X0, Y0)
	VMOVDQU        96(SI), Y1
	SKIP(128, X2, Y2)
	VMOVDQU        224(SI), Y3
	VBROADCASTI128 (DX), Y4
	JMP            blocks

block:
	SKIP(0, X6, Y6)
	FOLD256(Y0, Y6)
	FOLD256(Y1, 96(SI))
	SKIP(128, X6, Y6)
	FOLD256(Y2, Y6)
	FOLD256(Y3, 224(SI))

blocks:
	ADDQ $256, SI
	SUBQ $256, CX
	JNZ  block

	VBROADCASTI128 16(DX), Y4
	FOLD256(Y0, Y2)
	FOLD256(Y1, Y3)
	VMOVDQU        Y0, (SP)
	VMOVDQU        Y1, 32(SP)
	FINISH
	MOVL           AX, ret+40(FP)
	RET

// FOLD512 moves each lane of acc forward by the keys in Z4, and adds next to it.
#define FOLD512(acc, next) \
	VPCLMULQDQ $0x00, Z4, acc, Z5 \
	VPCLMULQDQ $0x11, Z4, acc, acc \
	VPTERNLOGD $0x96, next, Z5, acc

// func fold512(crc uint32, p []byte, keys *[2][2]uint64) uint32
TEXT ·fold512(SB), NOSPLIT, $64-44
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
	FOLD512(Z0, (SI))
	FOLD512(Z1, 64(SI))
	FOLD512(Z2, 128(SI))
	FOLD512(Z3, 192(SI))

blocks:
	ADDQ $256, SI
	SUBQ $256, CX
	JNZ  block

	VBROADCASTI32X4 16(DX), Z4
	FOLD512(Z0, Z1)
	FOLD512(Z0, Z2)
	FOLD512(Z0, Z3)

	VMOVDQU64 Z0, (SP)
	FINISH
	MOVL      AX, ret+40(FP)
	RET

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
