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

// FOLD256 moves each lane of acc forward by the keys in Y4, and adds next to it.
#define FOLD256(acc, next) \
	VPCLMULQDQ $0x00, Y4, acc, Y5  \
	VPCLMULQDQ $0x11, Y4, acc, acc \
	VPXOR      next, Y5, Y5        \
	VPXOR      Y5, acc, acc

// SKIP sums the 64 bytes at an offset into AX, and loads the 32 after them into
// Y6. With the sum added to those, the 64 count as zeros.
#define SKIP(offset) \
	ADD32(offset, SI, AX)       \
	ADD32(offset+32, SI, AX)    \
	VMOVD AX, X6                \
	VPXOR (offset+64)(SI), Y6, Y6 \
	XORL  AX, AX

// At this width, multiplying is no faster than the CRC32 instruction. But they
// run side by side, so each takes every other 64 bytes.
//
// func fold256(crc uint32, p []byte, keys *[2][2]uint64) uint32
TEXT ·fold256(SB), NOSPLIT, $64-44
	MOVL crc+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ keys+32(FP), DX

	SKIP(0)
	VMOVDQU        Y6, Y0
	VMOVDQU        96(SI), Y1
	SKIP(128)
	VMOVDQU        Y6, Y2
	VMOVDQU        224(SI), Y3
	VBROADCASTI128 (DX), Y4
	JMP            blocks

block:
	SKIP(0)
	FOLD256(Y0, Y6)
	FOLD256(Y1, 96(SI))
	SKIP(128)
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
