#include "textflag.h"

// func executeAVX2()
TEXT ·executeAVX2(SB), NOSPLIT, $0-0
	VPERMQ $0x1b, Y0, Y0 // It has no form in plain AVX.
	VZEROUPPER
	RET
